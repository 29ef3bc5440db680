// Exponentials, logarithms, powers and hyperbolic functions of float32.
//
// Each polynomial in this library interpolates, at Chebyshev's nodes, the function that its comment
// names. Nothing counts on a fused multiply-add, which WGSL does not promise.

const LN2 = 0.69314718f;
const LN2_HIGH = 0x1.62e4p-1f;  // short enough that a product with an exponent is exact
const LN2_LOW = 1.4286068e-6f;
const LOG2_E = 1.44269504f;

// A number with more precision than float32's.
struct Sum { high: f32, low: f32 }

// The number (1 + fraction) * 2^exponent.
struct Reduced { fraction: f32, exponent: i32 }

// Four coefficients from the constant up, then `higher` times x^4.
fn horner(x: f32, c: vec4f, higher: f32) -> f32 {
    return c.x + x * (c.y + x * (c.z + x * (c.w + x * higher)));
}

fn cubic(x: f32, c: vec4f) -> f32 { return c.x + x * (c.y + x * (c.z + x * c.w)); }

// The leading 12 bits. A product of two such numbers is exact.
fn head(x: f32) -> f32 { return as_real(as_bits(x) & 0xfffff000u); }

fn bounded(x: f32, bound: f32) -> f32 { return f32_copysign(size_up_to(x, bound), x); }

// (exp(r) - 1 - r) / r^2, for |r| up to 0.348.
fn exp_curvature(r: f32) -> f32 {
    let c = vec4f(0.5, 0.16666667, 0.041666463, 0.0083333105);
    return horner(r, c, 0.0013934011 + r * 0.00019891391);
}

fn exp_reduced(x: f32) -> Reduced {
    let n = round(x * LOG2_E);
    let r = kept(kept(x - n * LN2_HIGH) - n * LN2_LOW);
    return Reduced(kept(r + r * r * exp_curvature(r)), i32(n));
}

// exp(x) * 2^n, but a number for NaN.
fn exp_scaled(x: f32, n: i32) -> f32 {
    let e = exp_reduced(bounded(x, 110.0));
    return scaled(kept(1.0 + e.fraction), e.exponent + n);
}

// Rounded only once, so it is exact where the result can be. The argument is less than 170 in size.
fn exp_of_sum(x: Sum) -> f32 {
    let n = round(kept(x.high + x.low) * LOG2_E);
    let high = kept(x.high - n * LN2_HIGH);
    let low = kept(x.low - n * LN2_LOW);
    let r = kept(high + low);
    let first = kept(1.0 + high);
    let lost = kept(high - kept(first - 1.0));
    return scaled(kept(first + kept(lost + low + r * r * exp_curvature(r))), i32(n));
}

fn f32_exp(x: f32) -> f32 { return nan_if(exp_scaled(x, 0), is_nan(x)); }

fn f32_expm1(x: f32) -> f32 {
    let e = exp_reduced(bounded(x, select(89.0, 30.0, has_sign(x))));
    let factor = power_of_two(e.exponent - 1);
    let result = kept(factor * e.fraction + kept(factor - 0.5)) * 2.0;
    return select(result, x, is_smaller(x, 0x1p-25f) | is_nan(x));
}

fn f32_tanh(x: f32) -> f32 {
    let e = kept(f32_expm1(-2.0 * size_up_to(x, 20.0)));
    let size = select(e / (e + 2.0), 1.0, !is_smaller(x, 9.02));
    return select(f32_copysign(size, x), x, is_smaller(x, 0x1p-13f) | is_nan(x));
}

fn f32_sigmoid(x: f32) -> f32 {
    let small = kept(exp_scaled(f32_copysign(x, -1.0), 0));
    return nan_if(select(1.0, small, has_sign(x)) / (1.0 + small), is_nan(x));
}

// (exp(|x|) + sign * exp(-|x|)) / 2.
fn hyperbolic(x: f32, sign: f32) -> f32 {
    let growing = kept(exp_scaled(f32_abs(x), -1));
    return nan_if(growing + sign * 0.25 / size_up_to(growing, 0x1p60f), is_nan(x));
}

fn f32_cosh(x: f32) -> f32 { return hyperbolic(x, 1.0); }

fn f32_sinh(x: f32) -> f32 {
    // (sinh(x) / x - 1) / x^2, in x^2 up to 1.
    let c = vec4f(0.16666667, 0.008333339, 0.00019838102, 2.8062802e-6);
    let near = x + kept(x * (x * x * cubic(x * x, c)));
    return f32_copysign(select(hyperbolic(x, -1.0), near, is_smaller(x, 1.0)), x);
}

// Of |x|, with 1 + fraction between the square roots of 1/2 and 2.
fn log_reduced(x: f32) -> Reduced {
    let parts = split(x);
    let is_high = parts.significand > 0xb504f3u;
    let near_one = as_real((parts.significand & 0x7fffffu) | select(UNIT, 0x3f000000u, is_high));
    return Reduced(kept(near_one - 1.0), parts.exponent + 23 + i32(is_high));
}

// 2 atanh(s) / s - 2, in s^2 up to 0.02944.
fn log_curvature(square: f32) -> f32 {
    return square * cubic(square, vec4f(0.6666667, 0.40000123, 0.28550816, 0.23330574));
}

// A logarithm of x, given what it is if x is positive and finite.
fn log_unless_special(x: f32, usual: f32) -> f32 {
    let result = select(select(x, usual, is_finite(x)), opaque(SIGN | INFINITE), is_zero(x));
    return nan_if(result, is_below_zero(x));
}

fn f32_log(x: f32) -> f32 {
    let parts = log_reduced(x);
    let f = parts.fraction;
    let s = f / (f + 2.0);
    let n = f32(parts.exponent);
    let near = kept(f - kept(s * (f - log_curvature(s * s)) - n * LN2_LOW));
    return log_unless_special(x, kept(n * LN2_HIGH + near));
}

// log(|x|) to 30 bits, of which the high part has 12.
fn log_as_sum(x: f32) -> Sum {
    let parts = log_reduced(x);
    let f = parts.fraction;
    let divisor = kept(f + 2.0);
    let s = kept(f / divisor);
    let divisor_low = kept(f - kept(head(divisor) - 2.0));
    let s_low = kept(kept(f - head(s) * head(divisor)) - head(s) * divisor_low) / divisor;
    let n = f32(parts.exponent);
    let whole = kept(n * LN2_HIGH);
    let small = kept(2.0 * s_low + s * log_curvature(s * s) + n * LN2_LOW);
    let high = head(whole + 2.0 * head(s) + small);
    return Sum(high, kept(kept(kept(whole - high) + 2.0 * head(s)) + small));
}

fn log_times(x: f32, factor: Sum) -> f32 {
    let natural = log_as_sum(x);
    let small = kept(natural.low * (factor.high + factor.low) + natural.high * factor.low);
    return log_unless_special(x, kept(natural.high * factor.high + small));
}

fn f32_log2(x: f32) -> f32 { return log_times(x, Sum(0x1.714p0f, 3.1222839e-4)); }
fn f32_log10(x: f32) -> f32 { return log_times(x, Sum(0x1.bcp-2f, 7.0073190e-4)); }

fn f32_log1p(x: f32) -> f32 {
    let total = kept(x + 1.0);
    let lost = kept(x - kept(total - 1.0)) / total;  // what rounding took from the logarithm
    let result = f32_log(total) + select(0.0, lost, is_smaller(x, 0x1p24f) & !is_zero(total));
    return select(result, x, is_smaller(x, 0x1p-24f));
}

fn f32_logaddexp(x: f32, y: f32) -> f32 {
    let gap = select(f32_sub(x, y), 0.0, f32_eq(x, y));  // equal infinities too
    return f32_maximum(x, y) + f32_log1p(kept(exp_scaled(f32_copysign(gap, -1.0), 0)));
}

fn f32_pow(x: f32, y: f32) -> f32 {
    let logarithm = log_as_sum(x);
    let power = bounded(y, 0x1p40f);
    let low = kept(power - head(power)) * logarithm.high + power * logarithm.low;
    let product = Sum(kept(head(power) * logarithm.high), kept(low));
    let is_extreme = !is_smaller(product.high, 110.0) | is_zero(x) | is_infinite(x);
    let extreme = infinite_if(0.0, is_smaller(x, 1.0) == has_sign(y));
    let size = select(exp_of_sum(product), extreme, is_extreme);
    let is_whole = f32_eq(f32_rint(y), y) & (is_zero(y) | !is_smaller(y, 1.0));
    let is_odd = is_whole & ((i32(size_up_to(y, 0x1p24f)) & 1) != 0);
    let is_complex = is_below_zero(x) & is_finite(x) & !is_whole;
    let result = nan_if(negated_if(size, has_sign(x) & is_odd), is_complex | !are_ordered(x, y));
    return select(result, opaque(UNIT), is_zero(y) | (as_bits(x) == UNIT));
}

fn f32_hypot(x: f32, y: f32) -> f32 {
    let larger = split(as_real(max(magnitude(x), magnitude(y))));
    let smaller = split(as_real(min(magnitude(x), magnitude(y))));
    let a = f32(larger.significand);
    let b = f32(smaller.significand) * power_of_two(max(smaller.exponent - larger.exponent, -60));
    let result = nan_if(scaled(f32_sqrt(a * a + b * b), larger.exponent), !are_ordered(x, y));
    return infinite_if(result, is_infinite(x) | is_infinite(y));
}

// log(1 + near), or log(2 |x|) where x is so large that `near` may have overflowed.
fn area(x: f32, near: f32) -> f32 {
    let is_near = is_smaller(x, 0x1p25f);
    return f32_log1p(select(f32_abs(x), near, is_near)) + select(LN2, 0.0, is_near);
}

fn f32_asinh(x: f32) -> f32 {
    return f32_copysign(area(x, f32_abs(x) + x * x / (1.0 + sqrt(1.0 + x * x))), x);
}

fn f32_acosh(x: f32) -> f32 {
    let t = kept(x - 1.0);
    return nan_if(area(x, t + f32_sqrt(t * kept(t + 2.0))), f32_lt(x, 1.0));
}

fn f32_atanh(x: f32) -> f32 {
    let size = 0.5 * f32_log1p(f32_div(2.0 * f32_abs(x), 1.0 - f32_abs(x)));
    return nan_if(f32_copysign(size, x), magnitude(x) > UNIT);
}
