// IEEE 754 double precision in integer arithmetic, correctly rounded, subnormal numbers included.

const INFINITE64 = vec2u(0u, 0x7ff00000u);
const NAN64 = vec2u(0u, 0x7ff80000u);
const UNIT64 = vec2u(0u, 0x3ff00000u);

// The size significand * 2^exponent.
struct Split64 { significand: vec2u, exponent: i32 }

fn f64_has_sign(x: vec2u) -> bool { return x.y >= SIGN; }
fn f64_is_zero(x: vec2u) -> bool { return u64_is_zero(f64_abs(x)); }
fn f64_is_finite(x: vec2u) -> bool { return f64_abs(x).y < INFINITE64.y; }
fn f64_is_infinite(x: vec2u) -> bool { return u64_eq(f64_abs(x), INFINITE64); }
fn f64_is_nan(x: vec2u) -> bool { return (f64_abs(x).y | min(x.x, 1u)) > INFINITE64.y; }
fn f64_are_ordered(x: vec2u, y: vec2u) -> bool { return !(f64_is_nan(x) | f64_is_nan(y)); }
fn f64_rank(x: vec2u) -> vec2u { return u64_negated_if(f64_abs(x), f64_has_sign(x)); }

fn f64_signed(size: vec2u, negative: bool) -> vec2u {
    return size | vec2u(0u, u32(negative) << 31u);
}

fn f64_neg(x: vec2u) -> vec2u { return vec2u(x.x, x.y ^ SIGN); }
fn f64_abs(x: vec2u) -> vec2u { return vec2u(x.x, x.y & ~SIGN); }
fn f64_copysign(x: vec2u, y: vec2u) -> vec2u { return f64_abs(x) | vec2u(0u, y.y & SIGN); }
fn f64_sub(x: vec2u, y: vec2u) -> vec2u { return f64_add(x, f64_neg(y)); }

fn f64_eq(x: vec2u, y: vec2u) -> bool {
    return (u64_eq(x, y) | f64_is_zero(x | y)) & !f64_is_nan(y);
}

fn f64_ne(x: vec2u, y: vec2u) -> bool { return !f64_eq(x, y); }

fn f64_lt(x: vec2u, y: vec2u) -> bool {
    return i64_lt(f64_rank(x), f64_rank(y)) & f64_are_ordered(x, y);
}

fn f64_le(x: vec2u, y: vec2u) -> bool {
    return i64_le(f64_rank(x), f64_rank(y)) & f64_are_ordered(x, y);
}

fn f64_maximum(x: vec2u, y: vec2u) -> vec2u { return select(y, x, f64_is_nan(x) | f64_lt(y, x)); }
fn f64_minimum(x: vec2u, y: vec2u) -> vec2u { return select(y, x, f64_is_nan(x) | f64_lt(x, y)); }

fn f64_sign(x: vec2u) -> vec2u {
    return select(select(f64_copysign(UNIT64, x), ZERO, f64_is_zero(x)), x, f64_is_nan(x));
}

// The significand is below 2^53.
fn f64_split(x: vec2u) -> Split64 {
    let field = max(f64_abs(x).y >> 20u, 1u);
    return Split64(vec2u(x.x, f64_abs(x).y - ((field - 1u) << 20u)), i32(field) - 1075);
}

// The same size, with that many zeros before the significand's first one.
fn normalized(x: Split64, zeros: u32) -> Split64 {
    let spare = u64_leading_zeros(x.significand) - zeros;
    return Split64(u64_up(x.significand, spare), x.exponent - i32(spare));
}

// A shift that sets the lowest bit if it drops any one: all that rounding needs to know of them.
fn sticky_down(x: vec2u, distance: u32) -> vec2u {
    let rest = u64_down(x, distance);
    return rest | u64_from_bool(u64_ne(u64_up(rest, distance), x));
}

// Drops the two lowest bits, rounding to the nearest and ties to even.
fn rounded_quarter(x: vec2u) -> vec2u {
    return u64_down(u64_add(x, vec2u(1u + ((x.x >> 2u) & 1u), 0u)), 2u);
}

// The bits of the nearest number in the format with that many bits of fraction and that bias.
fn nearest_bits(size: Split64, fraction: u32, bias: i32) -> vec2u {
    let x = normalized(size, 0u);
    let field = x.exponent + 63 + bias;
    let lost = 61u - fraction + u32(max(1 - field, 0));
    let significand = rounded_quarter(sticky_down(x.significand, lost));
    let bits = u64_add(significand, u64_up(vec2u(u32(max(field - 1, 0)), 0u), fraction));
    let infinite = u64_up(vec2u(u32(2 * bias + 1), 0u), fraction);
    return select(select(bits, infinite, field > 2 * bias), ZERO, u64_is_zero(size.significand));
}

fn f64_nearest(size: Split64, negative: bool) -> vec2u {
    return f64_signed(nearest_bits(size, 52u, 1023), negative);
}

fn f64_add(x: vec2u, y: vec2u) -> vec2u {
    let swaps = u64_lt(f64_abs(x), f64_abs(y));
    let larger = select(x, y, swaps);
    let a = f64_split(larger);
    let b = f64_split(select(y, x, swaps));
    let opposed = f64_has_sign(x ^ y);
    let aligned = sticky_down(u64_up(b.significand, 10u), u32(a.exponent - b.exponent));
    let sum = u64_add(u64_up(a.significand, 10u), u64_negated_if(aligned, opposed));
    let cancels = opposed & u64_is_zero(sum);
    let result = f64_nearest(Split64(sum, a.exponent - 10), f64_has_sign(larger) & !cancels);
    return select(select(larger, NAN64, cancels), result, f64_is_finite(larger));
}

// A product or quotient, unless one operand makes it zero or infinite, or the two disagree.
fn f64_unless_special(size: Split64, x: vec2u, y: vec2u, vanishes: bool, explodes: bool) -> vec2u {
    let bits = select(select(nearest_bits(size, 52u, 1023), ZERO, vanishes), INFINITE64, explodes);
    let is_undefined = (vanishes & explodes) | !f64_are_ordered(x, y);
    return select(f64_signed(bits, f64_has_sign(x ^ y)), NAN64, is_undefined);
}

fn f64_mul(x: vec2u, y: vec2u) -> vec2u {
    let a = normalized(f64_split(x), 0u);
    let b = normalized(f64_split(y), 0u);
    let product = u64_product(a.significand, b.significand);
    let size = Split64(product.high | u64_sign(product.low), a.exponent + b.exponent + 64);
    let vanishes = f64_is_zero(x) | f64_is_zero(y);
    return f64_unless_special(size, x, y, vanishes, f64_is_infinite(x) | f64_is_infinite(y));
}

// Appends 18 bits to a quotient. The rest stays below twice the divisor.
fn long_division_step(so_far: Division, y: vec2u, reciprocal: f32) -> Division {
    let digit = vec2u(u32(u64_estimate(so_far.rest) * reciprocal * 0x1p18f), 0u);
    let rest = u64_sub(u64_up(so_far.rest, 18u), u64_mul(digit, y));
    return Division(u64_add(u64_up(so_far.quotient, 18u), digit), rest);
}

// A quotient of 54 bits or more, then a sticky bit, with one or two leading zeros.
fn split_quotient(x: Split64, y: Split64) -> Split64 {
    let top = normalized(x, 2u);
    let bottom = normalized(y, 2u);
    let divisor = bottom.significand | vec2u(0u, 0x20000000u);
    let reciprocal = u64_under_reciprocal(divisor);
    var so_far = long_division_step(Division(ZERO, top.significand), divisor, reciprocal);
    so_far = long_division_step(so_far, divisor, reciprocal);
    so_far = u64_last_step(long_division_step(so_far, divisor, reciprocal), divisor);
    let significand = u64_up(so_far.quotient, 8u) | u64_sign(so_far.rest);
    return Split64(significand, top.exponent - bottom.exponent - 62);
}

fn f64_div(x: vec2u, y: vec2u) -> vec2u {
    let vanishes = f64_is_zero(x) | f64_is_infinite(y);
    let explodes = f64_is_infinite(x) | f64_is_zero(y);
    return f64_unless_special(split_quotient(f64_split(x), f64_split(y)), x, y, vanishes, explodes);
}

// Newton's step, which appends 14 bits to the root. Only the low 64 bits of `square` matter.
fn longer_root(root: vec2u, square: vec2u) -> vec2u {
    let rest = u64_sub(square, u64_mul(root, root));
    let step = u32(u64_estimate(i64_abs(rest)) * 0x1p13f / u64_estimate(root) + 0.5);
    return u64_add(u64_up(root, 14u), u64_negated_if(vec2u(step, 0u), i64_is_negative(rest)));
}

fn f64_sqrt(x: vec2u) -> vec2u {
    let parts = normalized(f64_split(x), 11u);
    let square = u64_up(parts.significand | vec2u(0u, 0x100000u), u32(parts.exponent & 1));
    let first = vec2u(u32(sqrt(u64_estimate(square))), 0u);
    let root = longer_root(longer_root(first, square), u64_up(square, 28u));
    let rest = u64_sub(u64_up(square, 56u), u64_mul(root, root));
    let size = Split64(u64_add(u64_up(root, 1u), i64_sign(rest)), (parts.exponent >> 1u) - 29);
    let result = select(f64_nearest(size, false), x, !f64_is_finite(x));
    return select(select(result, NAN64, f64_has_sign(x)), x, f64_is_zero(x));
}

// Four times the size of a number below 2^52, with a sticky bit.
fn f64_in_quarters(x: vec2u) -> vec2u {
    let parts = f64_split(x);
    return sticky_down(u64_up(parts.significand, 2u), u32(-parts.exponent));
}

fn f64_whole(x: vec2u, size: vec2u) -> vec2u {
    return select(x, f64_nearest(Split64(size, 0), f64_has_sign(x)), f64_split(x).exponent < 0);
}

fn f64_rint(x: vec2u) -> vec2u { return f64_whole(x, rounded_quarter(f64_in_quarters(x))); }

fn f64_floor(x: vec2u) -> vec2u {
    let raised = u64_add(f64_in_quarters(x), vec2u(select(0u, 3u, f64_has_sign(x)), 0u));
    return f64_whole(x, u64_down(raised, 2u));
}
