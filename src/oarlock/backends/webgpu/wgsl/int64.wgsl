// 64-bit integers, as a low and a high word. A signed function is here only where it differs.

const ZERO = vec2u(0u, 0u);
const ONE = vec2u(1u, 0u);

struct Product { low: vec2u, high: vec2u }
struct Division { quotient: vec2u, rest: vec2u }

fn u64_not(x: vec2u) -> vec2u { return ~x; }
fn u64_abs(x: vec2u) -> vec2u { return x; }
fn u64_neg(x: vec2u) -> vec2u { return u64_sub(ZERO, x); }
fn u64_sign(x: vec2u) -> vec2u { return u64_from_bool(!u64_is_zero(x)); }
fn u64_and(x: vec2u, y: vec2u) -> vec2u { return x & y; }
fn u64_or(x: vec2u, y: vec2u) -> vec2u { return x | y; }
fn u64_xor(x: vec2u, y: vec2u) -> vec2u { return x ^ y; }
fn u64_eq(x: vec2u, y: vec2u) -> bool { return all(x == y); }
fn u64_ne(x: vec2u, y: vec2u) -> bool { return any(x != y); }
fn u64_lt(x: vec2u, y: vec2u) -> bool { return select((x.y < y.y), (x.x < y.x), x.y == y.y); }
fn u64_le(x: vec2u, y: vec2u) -> bool { return !u64_lt(y, x); }
fn u64_maximum(x: vec2u, y: vec2u) -> vec2u { return select(x, y, u64_lt(x, y)); }
fn u64_minimum(x: vec2u, y: vec2u) -> vec2u { return select(y, x, u64_lt(x, y)); }
fn u64_floor_divide(x: vec2u, y: vec2u) -> vec2u { return u64_division(x, y).quotient; }
fn u64_remainder(x: vec2u, y: vec2u) -> vec2u { return u64_division(x, y).rest; }
fn u64_shift_left(x: vec2u, y: vec2u) -> vec2u { return u64_up(x, u64_distance(y)); }
fn u64_shift_right(x: vec2u, y: vec2u) -> vec2u { return u64_down(x, u64_distance(y)); }

fn u64_from_bool(x: bool) -> vec2u { return vec2u(u32(x), 0u); }
fn u64_is_zero(x: vec2u) -> bool { return (x.x | x.y) == 0u; }
fn u64_negated_if(x: vec2u, condition: bool) -> vec2u { return select(x, u64_neg(x), condition); }
fn u64_distance(x: vec2u) -> u32 { return select(x.x, 64u, x.y != 0u); }

fn u64_add(x: vec2u, y: vec2u) -> vec2u {
    let low = x.x + y.x;
    return vec2u(low, x.y + y.y + u32(low < x.x));
}

fn u64_sub(x: vec2u, y: vec2u) -> vec2u {
    return vec2u(x.x - y.x, x.y - y.y - u32(x.x < y.x));
}

// The high word of two, after a shift to the left by less than 32.
fn funnel(high: u32, low: u32, distance: u32) -> u32 {
    return (high << distance) | ((low >> 1u) >> (31u - distance));
}

fn u64_up(x: vec2u, distance: u32) -> vec2u {
    let n = distance & 31u;
    let near = vec2u(x.x << n, funnel(x.y, x.x, n));
    return select(near, vec2u(0u, select(near.x, 0u, distance > 63u)), distance > 31u);
}

fn u64_down(x: vec2u, distance: u32) -> vec2u {
    let n = distance & 31u;
    let near = vec2u((x.x >> n) | ((x.y << 1u) << (31u - n)), x.y >> n);
    return select(near, vec2u(select(near.y, 0u, distance > 63u), 0u), distance > 31u);
}

fn u64_leading_zeros(x: vec2u) -> u32 {
    return countLeadingZeros(select(x.y, x.x, x.y == 0u)) + select(0u, 32u, x.y == 0u);
}

fn u32_product(x: u32, y: u32) -> vec2u {
    let a = vec2u(x & 0xffffu, x >> 16u);
    let b = vec2u(y & 0xffffu, y >> 16u);
    let first = a.y * b.x + ((a.x * b.x) >> 16u);
    let second = a.x * b.y + (first & 0xffffu);
    return vec2u(x * y, a.y * b.y + (first >> 16u) + (second >> 16u));
}

fn u64_mul(x: vec2u, y: vec2u) -> vec2u {
    return u32_product(x.x, y.x) + vec2u(0u, x.x * y.y + x.y * y.x);
}

fn u64_product(x: vec2u, y: vec2u) -> Product {
    let low = u32_product(x.x, y.x);
    let first = u64_add(u32_product(x.y, y.x), vec2u(low.y, 0u));
    let second = u64_add(u32_product(x.x, y.y), vec2u(first.x, 0u));
    let carried = u64_add(vec2u(first.y, 0u), vec2u(second.y, 0u));
    return Product(vec2u(low.x, second.x), u64_add(u32_product(x.y, y.y), carried));
}

fn u64_estimate(x: vec2u) -> f32 { return f32(x.y) * 0x1p32f + f32(x.x); }

// Less than 1 / y by more than all the rounding in an estimated quotient, and by less than 2^-19.
fn u64_under_reciprocal(y: vec2u) -> f32 { return (1.0f - 0x1p-20f) / u64_estimate(y); }

// Moves 19 bits from the rest to the quotient.
fn u64_division_step(so_far: Division, y: vec2u, reciprocal: f32) -> Division {
    let estimate = u64_estimate(so_far.rest) * reciprocal;
    let high = floor(estimate * 0x1p-32f);
    let part = vec2u(u32(estimate - high * 0x1p32f), u32(high));
    return Division(u64_add(so_far.quotient, part), u64_sub(so_far.rest, u64_mul(part, y)));
}

// Finishes a division whose rest is less than twice the divisor.
fn u64_last_step(so_far: Division, y: vec2u) -> Division {
    let fits = u64_le(y, so_far.rest);
    let rest = u64_sub(so_far.rest, select(ZERO, y, fits));
    return Division(u64_add(so_far.quotient, u64_from_bool(fits)), rest);
}

fn u64_division(x: vec2u, divisor: vec2u) -> Division {
    let y = select(divisor, ONE, u64_is_zero(divisor));
    let reciprocal = u64_under_reciprocal(y);
    var so_far = Division(ZERO, select(x, ZERO, u64_is_zero(divisor)));
    so_far = u64_division_step(u64_division_step(so_far, y, reciprocal), y, reciprocal);
    so_far = u64_division_step(u64_division_step(so_far, y, reciprocal), y, reciprocal);
    return u64_last_step(so_far, y);
}

fn u64_pow(x: vec2u, y: vec2u) -> vec2u {
    var total = ONE;
    var square = x;
    for (var rest = y; !u64_is_zero(rest); rest = u64_down(rest, 1u)) {
        total = u64_mul(total, select(ONE, square, (rest.x & 1u) != 0u));
        square = u64_mul(square, square);
    }
    return total;
}

fn u64_gcd(x: vec2u, y: vec2u) -> vec2u {
    var larger = x;
    var smaller = y;
    while !u64_is_zero(smaller) {
        let rest = u64_remainder(larger, smaller);
        larger = smaller;
        smaller = rest;
    }
    return larger;
}

fn i64_is_negative(x: vec2u) -> bool { return x.y >= SIGN; }
fn i64_sign_fill(x: vec2u) -> vec2u { return vec2u(u32(i32(x.y) >> 31u)); }

fn i64_abs(x: vec2u) -> vec2u { return u64_negated_if(x, i64_is_negative(x)); }
fn i64_sign(x: vec2u) -> vec2u { return u64_sign(x) | i64_sign_fill(x); }
fn i64_lt(x: vec2u, y: vec2u) -> bool { return u64_lt(x ^ vec2u(0u, SIGN), y ^ vec2u(0u, SIGN)); }
fn i64_le(x: vec2u, y: vec2u) -> bool { return !i64_lt(y, x); }
fn i64_maximum(x: vec2u, y: vec2u) -> vec2u { return select(x, y, i64_lt(x, y)); }
fn i64_minimum(x: vec2u, y: vec2u) -> vec2u { return select(y, x, i64_lt(x, y)); }
fn i64_gcd(x: vec2u, y: vec2u) -> vec2u { return u64_gcd(i64_abs(x), i64_abs(y)); }

fn i64_shift_right(x: vec2u, y: vec2u) -> vec2u {
    return u64_shift_right(x ^ i64_sign_fill(x), y) ^ i64_sign_fill(x);
}

fn i64_floor_divide(x: vec2u, y: vec2u) -> vec2u {
    let is_negative = i64_is_negative(x ^ y);
    let raised = u64_add(i64_abs(x), select(ZERO, u64_sub(i64_abs(y), ONE), is_negative));
    return u64_negated_if(u64_floor_divide(raised, i64_abs(y)), is_negative);
}

fn i64_remainder(x: vec2u, y: vec2u) -> vec2u {
    return select(u64_sub(x, u64_mul(i64_floor_divide(x, y), y)), ZERO, u64_is_zero(y));
}

fn i64_pow(x: vec2u, y: vec2u) -> vec2u {
    let power = u64_pow(x, select(y, y & ONE, i64_is_negative(y)));
    return select(power, ZERO, i64_is_negative(y) & u64_ne(i64_abs(x), ONE));
}
