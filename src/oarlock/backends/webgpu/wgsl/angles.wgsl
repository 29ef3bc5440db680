// The circular functions of float32, and their inverses.

const PI = 3.14159265f;
const HALF_PI = 1.57079633f;
const HALF_PI_LOW = -4.3711390e-8f;

// An angle of `quadrant` right angles and `rest`, which is at most half of one.
struct Angle { rest: f32, quadrant: u32 }

// Payne and Hanek's reduction of |x|. Only 96 bits of 2 / pi matter to the product modulo 4.
fn angle_reduced(x: f32) -> Angle {
    let significand = (as_bits(x) & 0x7fffffu) | 0x800000u;
    let first = (magnitude(x) >> 23u) - 120u;
    var words = vec4u(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u);
    words = select(words, vec4u(words.yzw, 0xf534ddc0u), first >= 32u);
    words = select(words, vec4u(words.yzw, 0xdb629599u), first >= 64u);
    words = select(words, vec4u(words.yzw, 0x3c439041u), first >= 96u);
    words = select(words, vec4u(words.yzw, 0xfe5163abu), first >= 128u);
    let n = first & 31u;
    let window = vec2u(funnel(words.y, words.z, n), funnel(words.x, words.y, n));
    let carry = u32_product(significand, funnel(words.z, words.w, n)).y;
    let turns = u64_add(u64_mul(vec2u(significand, 0u), window), vec2u(carry, 0u));
    let fraction = u64_up(turns, 2u);
    let size = normalized(Split64(i64_abs(fraction), -31), 0u);
    let radians = f32(u32_product(size.significand.y, 0xc90fdaa2u).y) * power_of_two(size.exponent);
    let is_small = is_smaller(x, 0.785);
    let rest = select(negated_if(radians, i64_is_negative(fraction)), f32_abs(x), is_small);
    return Angle(kept(rest), select((turns.y + 0x20000000u) >> 30u, 0u, is_small));
}

// sin(rest + quadrant * pi / 2).
fn sinusoid(r: f32, quadrant: u32) -> f32 {
    // (1 - sin(r) / r) / r^2 and (1 - cos(r)) / r^2, in r^2 up to 0.617.
    let sine = vec4f(0.16666667, -0.008333332, 0.00019840086, -2.724985e-6);
    let cosine = vec4f(0.5, -0.04166665, 0.0013887589, -2.4463707e-5);
    let is_odd = (quadrant & 1u) != 0u;
    let lead = select(r, 1.0, is_odd);
    let value = lead - kept(lead * (r * r * cubic(r * r, select(sine, cosine, is_odd))));
    return negated_if(value, (quadrant & 2u) != 0u);
}

fn f32_sin(x: f32) -> f32 {
    let angle = angle_reduced(x);
    return nan_if(negated_if(sinusoid(angle.rest, angle.quadrant), has_sign(x)), !is_finite(x));
}

fn f32_cos(x: f32) -> f32 {
    let angle = angle_reduced(x);
    return nan_if(sinusoid(angle.rest, angle.quadrant + 1u), !is_finite(x));
}

fn f32_tan(x: f32) -> f32 { return f32_div(f32_sin(x), f32_cos(x)); }

fn f32_atan2(y: f32, x: f32) -> f32 {
    let larger = max(magnitude(x), magnitude(y));
    let smaller = min(magnitude(x), magnitude(y));
    let tie = f32(larger != 0u);  // of two zeros or two infinities too
    let t = select(f32_div(as_real(smaller), as_real(larger)), tie, smaller == larger);
    let z = t * t;
    // (atan(t) / t - 1) / t^2, in t^2 up to 1.
    let high = horner(z, vec4f(-0.0865688, 0.06250169, -0.03587154, 0.013507771), -0.0023869972);
    let c = vec4f(-0.3333333, 0.1999974, -0.14278568, 0.110337645);
    let acute = t + kept(t * (z * horner(z, c, high)));
    let is_steep = magnitude(y) > magnitude(x);
    let quadrants = select(select(0.0, 2.0, has_sign(x)), 1.0, is_steep);
    let rest = kept(negated_if(acute, is_steep != has_sign(x)) + quadrants * HALF_PI_LOW);
    return nan_if(f32_copysign(quadrants * HALF_PI + rest, y), !are_ordered(x, y));
}

fn one_less_square(x: f32) -> f32 {
    let near_one = kept(1.0 - x) * kept(1.0 + x);
    return select(near_one, 1.0 - x * x, is_smaller(x, 0.7));
}

fn f32_atan(x: f32) -> f32 { return f32_atan2(x, 1.0); }
fn f32_asin(x: f32) -> f32 { return f32_atan2(x, f32_sqrt(one_less_square(x))); }
fn f32_acos(x: f32) -> f32 { return f32_atan2(f32_sqrt(one_less_square(x)), x); }
