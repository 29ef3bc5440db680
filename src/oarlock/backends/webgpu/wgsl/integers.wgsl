// Bools, and integers of up to 32 bits. They follow NumPy in every corner.

fn bool_not(x: bool) -> bool { return !x; }
fn bool_abs(x: bool) -> bool { return x; }
fn bool_and(x: bool, y: bool) -> bool { return x & y; }
fn bool_or(x: bool, y: bool) -> bool { return x | y; }
fn bool_xor(x: bool, y: bool) -> bool { return x != y; }
fn bool_add(x: bool, y: bool) -> bool { return x | y; }
fn bool_mul(x: bool, y: bool) -> bool { return x & y; }
fn bool_maximum(x: bool, y: bool) -> bool { return x | y; }
fn bool_minimum(x: bool, y: bool) -> bool { return x & y; }
fn bool_eq(x: bool, y: bool) -> bool { return x == y; }
fn bool_ne(x: bool, y: bool) -> bool { return x != y; }
fn bool_lt(x: bool, y: bool) -> bool { return !x & y; }
fn bool_le(x: bool, y: bool) -> bool { return !x | y; }

fn u8_narrow(x: u32) -> u32 { return x & 0xffu; }
fn u16_narrow(x: u32) -> u32 { return x & 0xffffu; }
fn i8_narrow(x: i32) -> i32 { return (x << 24u) >> 24u; }
fn i16_narrow(x: i32) -> i32 { return (x << 16u) >> 16u; }

fn u32_neg(x: u32) -> u32 { return 0u - x; }
fn u32_not(x: u32) -> u32 { return ~x; }
fn u32_abs(x: u32) -> u32 { return x; }
fn u32_sign(x: u32) -> u32 { return min(x, 1u); }
fn u32_add(x: u32, y: u32) -> u32 { return x + y; }
fn u32_sub(x: u32, y: u32) -> u32 { return x - y; }
fn u32_mul(x: u32, y: u32) -> u32 { return x * y; }
fn u32_and(x: u32, y: u32) -> u32 { return x & y; }
fn u32_or(x: u32, y: u32) -> u32 { return x | y; }
fn u32_xor(x: u32, y: u32) -> u32 { return x ^ y; }
fn u32_maximum(x: u32, y: u32) -> u32 { return max(x, y); }
fn u32_minimum(x: u32, y: u32) -> u32 { return min(x, y); }
fn u32_eq(x: u32, y: u32) -> bool { return x == y; }
fn u32_ne(x: u32, y: u32) -> bool { return x != y; }
fn u32_lt(x: u32, y: u32) -> bool { return x < y; }
fn u32_le(x: u32, y: u32) -> bool { return x <= y; }
fn u32_floor_divide(x: u32, y: u32) -> u32 { return select(x / max(y, 1u), 0u, y == 0u); }
fn u32_remainder(x: u32, y: u32) -> u32 { return x % max(y, 1u); }
fn u32_shift_left(x: u32, y: u32) -> u32 { return select(x << (y & 31u), 0u, y > 31u); }
fn u32_shift_right(x: u32, y: u32) -> u32 { return select(x >> (y & 31u), 0u, y > 31u); }

fn u32_pow(x: u32, y: u32) -> u32 {
    var total = 1u;
    var square = x;
    for (var rest = y; rest != 0u; rest >>= 1u) {
        total *= select(1u, square, (rest & 1u) != 0u);
        square *= square;
    }
    return total;
}

fn u32_gcd(x: u32, y: u32) -> u32 {
    var pair = vec2u(x, y);
    while pair.y != 0u {
        pair = vec2u(pair.y, pair.x % pair.y);
    }
    return pair.x;
}

fn u32_negated_if(x: u32, condition: bool) -> u32 { return select(x, 0u - x, condition); }
fn i32_magnitude(x: i32) -> u32 { return u32_negated_if(u32(x), x < 0); }

// Through unsigned numbers, since a signed overflow is undefined in Metal's language.
fn i32_neg(x: i32) -> i32 { return i32(0u - u32(x)); }
fn i32_add(x: i32, y: i32) -> i32 { return i32(u32(x) + u32(y)); }
fn i32_sub(x: i32, y: i32) -> i32 { return i32(u32(x) - u32(y)); }
fn i32_mul(x: i32, y: i32) -> i32 { return i32(u32(x) * u32(y)); }
fn i32_not(x: i32) -> i32 { return ~x; }
fn i32_abs(x: i32) -> i32 { return i32(i32_magnitude(x)); }
fn i32_sign(x: i32) -> i32 { return clamp(x, -1, 1); }
fn i32_and(x: i32, y: i32) -> i32 { return x & y; }
fn i32_or(x: i32, y: i32) -> i32 { return x | y; }
fn i32_xor(x: i32, y: i32) -> i32 { return x ^ y; }
fn i32_maximum(x: i32, y: i32) -> i32 { return max(x, y); }
fn i32_minimum(x: i32, y: i32) -> i32 { return min(x, y); }
fn i32_eq(x: i32, y: i32) -> bool { return x == y; }
fn i32_ne(x: i32, y: i32) -> bool { return x != y; }
fn i32_lt(x: i32, y: i32) -> bool { return x < y; }
fn i32_le(x: i32, y: i32) -> bool { return x <= y; }
fn i32_shift_left(x: i32, y: i32) -> i32 { return i32(u32_shift_left(u32(x), u32(y))); }
fn i32_shift_right(x: i32, y: i32) -> i32 { return x >> min(u32(y), 31u); }
fn i32_gcd(x: i32, y: i32) -> i32 { return i32(u32_gcd(i32_magnitude(x), i32_magnitude(y))); }

fn i32_floor_divide(x: i32, y: i32) -> i32 {
    let is_negative = (x ^ y) < 0;
    let divisor = i32_magnitude(y);
    let raised = i32_magnitude(x) + select(0u, divisor - 1u, is_negative);
    return i32(u32_negated_if(u32_floor_divide(raised, divisor), is_negative));
}

fn i32_remainder(x: i32, y: i32) -> i32 {
    return select(i32_sub(x, i32_mul(i32_floor_divide(x, y), y)), 0, y == 0);
}

fn i32_pow(x: i32, y: i32) -> i32 {
    let power = i32(u32_pow(u32(x), u32(select(y, y & 1, y < 0))));
    return select(power, 0, (y < 0) & (i32_magnitude(x) != 1u));
}
