// Arithmetic on float32 and the half types.
//
// A WGSL compiler may assume that no value is NaN or infinite, and may rearrange arithmetic. So
// special values are recognised by their bits, and constants and negations are hidden from it.

const SIGN = 0x80000000u;
const INFINITE = 0x7f800000u;
const QUIET_NAN = 0x7fc00000u;
const UNIT = 0x3f800000u;

// A kernel sets this from its arguments, so the compiler cannot know it.
var<private> unknown_zero: u32;

// The size of a number is significand * 2^exponent, with the significand in [2^23, 2^24).
struct Split { significand: u32, exponent: i32 }

fn as_bits(x: f32) -> u32 { return bitcast<u32>(x); }
fn as_real(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn opaque(bits: u32) -> f32 { return as_real(bits ^ unknown_zero); }

// The same number, computed as written: the compiler cannot merge it with what follows.
fn kept(x: f32) -> f32 { return opaque(as_bits(x)); }

fn magnitude(x: f32) -> u32 { return as_bits(x) & ~SIGN; }
fn is_nan(x: f32) -> bool { return magnitude(x) > INFINITE; }
fn is_infinite(x: f32) -> bool { return magnitude(x) == INFINITE; }
fn is_finite(x: f32) -> bool { return magnitude(x) < INFINITE; }
fn is_zero(x: f32) -> bool { return magnitude(x) == 0u; }
fn has_sign(x: f32) -> bool { return as_bits(x) >= SIGN; }
fn is_below_zero(x: f32) -> bool { return as_bits(x) > SIGN; }
fn is_smaller(x: f32, bound: f32) -> bool { return magnitude(x) < as_bits(bound); }
fn nan_if(x: f32, condition: bool) -> f32 { return select(x, opaque(QUIET_NAN), condition); }
fn infinite_if(x: f32, condition: bool) -> f32 { return select(x, opaque(INFINITE), condition); }
fn negated_if(x: f32, condition: bool) -> f32 { return select(x, f32_neg(x), condition); }
fn power_of_two(n: i32) -> f32 { return as_real(u32(n + 127) << 23u); }

// The absolute value, but no more than a bound, which a NaN becomes too.
fn size_up_to(x: f32, bound: f32) -> f32 { return as_real(min(magnitude(x), as_bits(bound))); }

// An integer in the same order as the numbers, and the same for both zeros.
fn rank(x: f32) -> i32 { return i32(u32_negated_if(magnitude(x), has_sign(x))); }
fn are_ordered(x: f32, y: f32) -> bool { return max(magnitude(x), magnitude(y)) <= INFINITE; }

fn split(x: f32) -> Split {
    let field = max(magnitude(x) >> 23u, 1u);
    let significand = magnitude(x) - ((field - 1u) << 23u);
    let spare = countLeadingZeros(significand | 1u) - 8u;
    return Split(significand << spare, i32(field - spare) - 150);
}

// x * 2^n, in two factors since 2^n itself may be out of range.
fn scaled(x: f32, n: i32) -> f32 {
    let bounded = clamp(n, -252, 254);
    return kept(x * power_of_two(bounded >> 1u)) * power_of_two(bounded - (bounded >> 1u));
}

fn f32_add(x: f32, y: f32) -> f32 { return x + y; }
fn f32_mul(x: f32, y: f32) -> f32 { return x * y; }
fn f32_sub(x: f32, y: f32) -> f32 { return x + f32_neg(y); }
fn f32_neg(x: f32) -> f32 { return as_real(as_bits(x) ^ (SIGN + unknown_zero)); }
fn f32_abs(x: f32) -> f32 { return as_real(magnitude(x)); }
fn f32_copysign(x: f32, y: f32) -> f32 { return as_real(magnitude(x) | (as_bits(y) & SIGN)); }
fn f32_eq(x: f32, y: f32) -> bool { return (rank(x) == rank(y)) & !is_nan(y); }
fn f32_ne(x: f32, y: f32) -> bool { return !f32_eq(x, y); }
fn f32_lt(x: f32, y: f32) -> bool { return (rank(x) < rank(y)) & are_ordered(x, y); }
fn f32_le(x: f32, y: f32) -> bool { return (rank(x) <= rank(y)) & are_ordered(x, y); }
fn f32_maximum(x: f32, y: f32) -> f32 { return select(y, x, is_nan(x) | f32_lt(y, x)); }
fn f32_minimum(x: f32, y: f32) -> f32 { return select(y, x, is_nan(x) | f32_lt(x, y)); }
fn f32_floor(x: f32) -> f32 { return select(x, f32_copysign(floor(x), x), is_smaller(x, 0x1p23f)); }
fn f32_rint(x: f32) -> f32 { return select(x, f32_copysign(round(x), x), is_smaller(x, 0x1p23f)); }

fn f32_sign(x: f32) -> f32 {
    return nan_if(opaque(select(UNIT | (as_bits(x) & SIGN), 0u, is_zero(x))), is_nan(x));
}

fn f32_exponent(x: f32) -> i32 {
    return select(0, split(x).exponent + 24, is_finite(x) & !is_zero(x));
}

// A GPU's own quotient may be 2.5 ulp out. Its remainder is exact in integers, and corrects it.
fn f32_div(x: f32, y: f32) -> f32 {
    let top = split(x);
    let bottom = split(y);
    let lift = 23u + u32(top.significand < bottom.significand);
    let divisor = f32(i32(bottom.significand | 0x800000u));
    let first = i32(f32(i32(top.significand)) * power_of_two(i32(lift)) / divisor);
    let rest = i32((top.significand << lift) - u32(first) * bottom.significand);
    let quotient = kept(f32(first) + f32(rest) / divisor);
    let size = scaled(quotient, top.exponent - bottom.exponent - i32(lift));
    let vanishes = is_zero(x) | is_infinite(y);
    let explodes = is_infinite(x) | is_zero(y);
    let bits = select(select(as_bits(size), 0u, vanishes), INFINITE, explodes);
    let signed = opaque(bits | ((as_bits(x) ^ as_bits(y)) & SIGN));
    return nan_if(signed, (vanishes & explodes) | !are_ordered(x, y));
}

// Corrected as a quotient is.
fn f32_sqrt(x: f32) -> f32 {
    let parts = split(x);
    let lift = 24u - u32(parts.exponent & 1);
    let first = i32(sqrt(f32(i32(parts.significand | 0x800000u)) * power_of_two(i32(lift))));
    let rest = i32((parts.significand << lift) - u32(first) * u32(first));
    // The half in the numerator parts the roots that lie nearest to a tie.
    let root = kept(f32(first) + (f32(rest) - 0.5) / f32(2 * first));
    let result = root * power_of_two((parts.exponent - i32(lift)) >> 1u);
    return nan_if(select(result, x, is_zero(x) | !is_finite(x)), is_below_zero(x));
}

// a * b modulo m, for m below 2^24, a below m and b below 2 m.
fn modular_product(a: u32, b: u32, m: u32) -> u32 {
    return (a * b - (u32(f32(a) * f32(b) / f32(m)) - 64u) * m) % m;
}

// C's fmod, which is exact. The power of two between the operands comes from repeated squaring.
fn truncated_remainder(x: f32, y: f32) -> f32 {
    let top = split(x);
    let bottom = split(y);
    let m = bottom.significand | 0x800000u;
    let gap = u32(max(top.exponent - bottom.exponent, 0));
    var power = 1u << (gap >> 4u);
    power = modular_product(power, power << ((gap >> 3u) & 1u), m);
    power = modular_product(power, power << ((gap >> 2u) & 1u), m);
    power = modular_product(power, power << ((gap >> 1u) & 1u), m);
    power = modular_product(power, power << (gap & 1u), m);
    let rest = scaled(f32(modular_product(power, top.significand, m)), bottom.exponent);
    let result = select(f32_copysign(rest, x), x, magnitude(x) < magnitude(y));
    return nan_if(result, !is_finite(x) | is_zero(y) | is_nan(y));
}

fn has_other_sign(rest: f32, y: f32) -> bool {
    return !is_zero(rest) & (has_sign(rest) != has_sign(y));
}

fn f32_remainder(x: f32, y: f32) -> f32 {
    let rest = truncated_remainder(x, y);
    return f32_copysign(select(rest, rest + y, has_other_sign(rest, y)), y);
}

fn f32_floor_divide(x: f32, y: f32) -> f32 {
    let rest = select(truncated_remainder(x, y), 0.0, is_zero(y));
    let quotient = kept(f32_div(f32_sub(x, rest), y) - f32(has_other_sign(rest, y)));
    let whole = f32_floor(quotient);
    let nearest = select(whole, whole + 1.0, f32_lt(0.5, f32_sub(quotient, whole)));
    return f32_copysign(nearest, as_real(as_bits(x) ^ as_bits(y)));
}

// The next number from x toward y, in a format whose neighbours' bits differ by `step`.
fn neighbour(x: f32, y: f32, step: u32) -> f32 {
    let moved = as_bits(x) + u32_negated_if(step, (rank(x) < rank(y)) == has_sign(x));
    let next = as_real(select(moved, step | (as_bits(y) & SIGN), is_zero(x)));
    return nan_if(select(next, y, rank(x) == rank(y)), !are_ordered(x, y));
}

fn f32_nextafter(x: f32, y: f32) -> f32 { return neighbour(x, y, 1u); }
fn bf16_nextafter(x: f32, y: f32) -> f32 { return neighbour(x, y, 0x10000u); }

fn f16_nextafter(x: f32, y: f32) -> f32 {
    let normal = select(neighbour(x, y, 0x2000u), f32_copysign(65504.0, x), is_infinite(x));
    let step = select(-0x1p-24f, 0x1p-24f, rank(x) < rank(y));
    let subnormal = f32_copysign(x + step, select(x, y, is_zero(x)));
    let next = select(normal, subnormal, is_smaller(x, 0x1p-13f));
    return nan_if(select(next, y, rank(x) == rank(y)), !are_ordered(x, y));
}

// Clears the lowest bits, rounding to the nearest and ties to even.
fn without_low_bits(bits: u32, count: u32) -> u32 {
    let mask = (1u << count) - 1u;
    return (bits + (mask >> 1u) + ((bits >> count) & 1u)) & ~mask;
}

fn bf16_narrow(x: f32) -> f32 {
    let quiet = (as_bits(x) & SIGN) | QUIET_NAN;
    return as_real(select(without_low_bits(as_bits(x), 16u), quiet, is_nan(x)));
}

fn f16_narrow(x: f32) -> f32 {
    let normal = without_low_bits(magnitude(x), 13u);
    let subnormal = round(size_up_to(x, 1.0) * 0x1p24f) * 0x1p-24f;
    let size = select(normal, as_bits(subnormal), is_smaller(x, 0x1p-14f));
    let bounded = select(size, select(INFINITE, QUIET_NAN, is_nan(x)), !is_smaller(x, 65520.0));
    return as_real(bounded | (as_bits(x) & SIGN));
}
