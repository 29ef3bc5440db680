// The error function and its kin, and the logarithm of the gamma function, in float32.

fn erfc_of_size(x: f32) -> f32 {
    let size = size_up_to(x, 10.5);
    let u = (size - 2.0) / (size + 2.0);
    // (1 + 2 x) exp(x^2) erfc(x) - 1, in u from -1 to 0.68.
    var tame = cubic(u, vec4f(-0.0014301499, -0.00040183452, 0.00017780787, 8.383818e-5));
    tame = horner(u, vec4f(-0.054218438, -0.008029784, 0.008712785, 0.001250621), tame);
    tame = horner(u, vec4f(0.27697837, -0.09276381, -0.16603048, 0.16405088), tame);
    let low = kept(head(size) - size) * (size + head(size));
    let bell = exp_of_sum(Sum(kept(-head(size) * head(size)), kept(low)));
    return kept((1.0 + tame) / (1.0 + 2.0 * size)) * bell;
}

fn erf_near_zero(x: f32) -> f32 {
    // erf(x) / x - 1, in x^2 up to 1.
    let high = cubic(x * x, vec4f(0.0052210316, -0.00084840803, 0.00011265959, -9.667045e-6));
    let c = vec4f(0.12837917, -0.37612638, 0.11283782, -0.02686543);
    return kept(x + kept(x * horner(x * x, c, high)));
}

fn f32_erf(x: f32) -> f32 {
    let size = select(1.0 - kept(erfc_of_size(x)), erf_near_zero(x), is_smaller(x, 1.0));
    return nan_if(f32_copysign(size, x), is_nan(x));
}

fn f32_erfc(x: f32) -> f32 {
    let tail = kept(erfc_of_size(x));
    let far = select(tail, 2.0 - tail, has_sign(x));
    return nan_if(select(far, 1.0 - erf_near_zero(x), is_smaller(x, 0.5)), is_nan(x));
}

// After Giles, erfinv(x) / x as a function of w = -log(1 - x^2): near 2.5, or with its root near 3.
fn f32_erfinv(x: f32) -> f32 {
    let w = kept(-f32_log(one_less_square(x)));
    let is_near = is_smaller(w, 5.0);
    let u = kept(select(sqrt(f32_abs(w)) - 3.0, w - 2.5, is_near));
    let high = select(
        vec4f(-0.0002983082, 0.0001772467, -1.6613169e-5, -1.0527834e-5),
        vec4f(1.6503645e-8, -1.0861761e-8, 4.3406267e-10, 1.2346577e-10),
        is_near,
    );
    let middle = select(
        vec4f(0.005684935, -0.003563986, 0.0014869792, -0.00013029455),
        vec4f(0.00021826412, -4.996e-6, -3.4262662e-6, 4.786897e-7),
        is_near,
    );
    let low = select(
        vec4f(2.8329768, 1.0016752, 0.009445525, -0.007643216),
        vec4f(1.5014093, 0.24664028, -0.004177325, -0.0012527079),
        is_near,
    );
    let ratio = horner(u, low, horner(u, middle, cubic(u, high)));
    let size = infinite_if(f32_abs(x) * ratio, magnitude(x) == UNIT);
    return nan_if(negated_if(size, is_below_zero(x)), magnitude(x) > UNIT);
}

// lgamma(1 + t), for t from 0 to 2.
fn lgamma_near_roots(t: f32) -> f32 {
    let u = kept(t - 1.0);
    // lgamma(2 + u) / (u (u + 1)).
    var tame = cubic(u, vec4f(0.00013138834, -5.9032398e-5, 7.787132e-5, -3.6315523e-5));
    tame = horner(u, vec4f(0.0049917926, -0.0021049078, 0.0009436406, -0.00041900584), tame);
    return kept(t * u) * horner(u, vec4f(0.42278433, -0.1003173, 0.032965597, -0.012384473), tame);
}

fn lgamma_of_size(x: f32) -> f32 {
    let size = f32_abs(x);
    let logarithm = log_as_sum(x);
    let is_small = is_smaller(x, 1.0);
    let near = kept(lgamma_near_roots(select(kept(size - 1.0), size, is_small)));
    let shifted = kept(near - logarithm.low) - logarithm.high;
    // x times what Stirling's formula lacks, in 1 / x^2 up to 1/9.
    let c = vec4f(0.083333336, -0.0027775862, 0.00078471843, -0.00045442831);
    let inverse = 1.0 / size_up_to(x, 0x1p60f);
    let rest = kept(0.41893853 + inverse * cubic(inverse * inverse, c));
    let far = kept(size - 0.5) * kept(kept(logarithm.high - 1.0) + logarithm.low) + rest;
    return select(far, select(near, shifted, is_small), is_smaller(x, 3.0));
}

// For a negative x, Euler's reflection. Near the roots there, only the absolute error is small.
fn f32_lgamma(x: f32) -> f32 {
    let reflects = has_sign(x) & !is_smaller(x, 0x1p-30f);
    let offset = f32_abs(f32_sub(x, f32_rint(x)));
    let is_far = !is_smaller(offset, 0.25);
    let sine = sinusoid(kept(PI * kept(select(offset, 0.5 - offset, is_far))), u32(is_far));
    let direct = kept(lgamma_of_size(x));
    let reflected = -f32_log(f32_abs(x) * sine / PI) - direct;
    let is_pole = is_zero(x) | is_infinite(x) | (reflects & is_zero(offset));
    return nan_if(infinite_if(select(direct, reflected, reflects), is_pole), is_nan(x));
}
