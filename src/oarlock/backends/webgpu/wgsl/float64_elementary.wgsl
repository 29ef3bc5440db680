// exp, log, sin and their kin for float64. A "fixed" number is a multiple of 2^-64 in [0, 1).

const LN2_FIXED = vec2u(0xd1cf79acu, 0xb17217f7u);
const QUARTER_PI_FIXED = vec2u(0x2168c235u, 0xc90fdaa2u);

// An angle of `quadrant` right angles, and then `rest` forward or back.
struct Angle64 { rest: Split64, is_back: bool, quadrant: u32 }

// Up to 3 units too low.
fn fixed_mul(x: vec2u, y: vec2u) -> vec2u {
    let crossed = u64_add(vec2u(u32_product(x.x, y.y).y, 0u), vec2u(u32_product(x.y, y.x).y, 0u));
    return u64_add(u32_product(x.y, y.y), crossed);
}

fn fixed_fma(x: vec2u, y: vec2u, z: vec2u) -> vec2u { return u64_add(fixed_mul(x, y), z); }
fn fixed_fms(x: vec2u, y: vec2u, z: vec2u) -> vec2u { return u64_sub(z, fixed_mul(x, y)); }

// The size modulo 1.
fn as_fixed(x: Split64) -> vec2u { return whole_part(Split64(x.significand, x.exponent + 64)); }

// (exp(r) - 1 - r) / r^2, for r up to 0.696.
fn fixed_exp_curvature(r: vec2u) -> vec2u {
    var total = vec2u(0xee780a01u, 0x00000000u);
    total = fixed_fma(total, r, vec2u(0x80723b88u, 0x00000008u));
    total = fixed_fma(total, r, vec2u(0x191ae7a8u, 0x0000006cu));
    total = fixed_fma(total, r, vec2u(0x3d771e64u, 0x0000049fu));
    total = fixed_fma(total, r, vec2u(0xeda9c62fu, 0x00002e3bu));
    total = fixed_fma(total, r, vec2u(0xf64cdcf7u, 0x0001a019u));
    total = fixed_fma(total, r, vec2u(0x0f32fad4u, 0x000d00d0u));
    total = fixed_fma(total, r, vec2u(0x5ac0af64u, 0x005b05b0u));
    total = fixed_fma(total, r, vec2u(0x22272011u, 0x02222222u));
    total = fixed_fma(total, r, vec2u(0xaaaa7af2u, 0x0aaaaaaau));
    total = fixed_fma(total, r, vec2u(0xaaaaab5du, 0x2aaaaaaau));
    total = fixed_fma(total, r, vec2u(0x00000000u, 0x80000000u));
    return total;
}

fn f64_exp(x: vec2u) -> vec2u {
    let rough = f32_from_f64(x);
    // Lowered by more than the rough product's error, so that r is not negative.
    let n = i32(floor(bounded(rough, 800.0) * LOG2_E - 0.001));
    let fraction = u64_negated_if(as_fixed(f64_split(x)), f64_has_sign(x));
    let r = u64_sub(fraction, u64_mul(u64_from_i32(n), LN2_FIXED));
    let curved = fixed_mul(fixed_mul(r, r), fixed_exp_curvature(r));
    let total = u64_add(u64_down(r, 2u), u64_down(curved, 2u)) + vec2u(0u, 0x40000000u);
    return select(f64_nearest(Split64(total, n - 62), false), x, f64_is_nan(x));
}

// (atanh(s) / s - 1) / s^2, in z = s^2 up to 0.02944.
fn fixed_log_curvature(z: vec2u) -> vec2u {
    var total = vec2u(0xf380bb68u, 0x10c044ccu);
    total = fixed_fma(total, z, vec2u(0x5cacc880u, 0x10fbe84fu));
    total = fixed_fma(total, z, vec2u(0xbecd92d5u, 0x13b1c35fu));
    total = fixed_fma(total, z, vec2u(0x19656026u, 0x1745cf90u));
    total = fixed_fma(total, z, vec2u(0x1603322du, 0x1c71c720u));
    total = fixed_fma(total, z, vec2u(0x8ed916b5u, 0x24924924u));
    total = fixed_fma(total, z, vec2u(0x33346f60u, 0x33333333u));
    total = fixed_fma(total, z, vec2u(0x55555543u, 0x55555555u));
    return total;
}

// For x = m * 2^n with m near 1, it is n log(2) + 2 atanh((m - 1) / (m + 1)).
fn f64_log(x: vec2u) -> vec2u {
    let parts = normalized(f64_split(x), 11u);
    let is_high = parts.significand.y > 0x16a09eu;
    let one = vec2u(0u, select(0x100000u, 0x200000u, is_high));
    let n = parts.exponent + 52 + i32(is_high);
    let top = Split64(i64_abs(u64_sub(parts.significand, one)), 0);
    let s = split_quotient(top, Split64(u64_add(parts.significand, one), 0));
    let z = fixed_mul(as_fixed(s), as_fixed(s));
    let near = fixed_fma(s.significand, fixed_mul(z, fixed_log_curvature(z)), s.significand);
    let count = normalized(Split64(vec2u(i32_magnitude(n), 0u), 0), 1u);
    let exponent = select(count.exponent, s.exponent + 1, n == 0);
    let aligned = u64_down(near, u32(exponent - s.exponent - 1));
    let opposed = (n != 0) & ((n < 0) != is_high);
    let total = fixed_fma(count.significand, LN2_FIXED, u64_negated_if(aligned, opposed));
    let usual = f64_nearest(Split64(total, exponent), u64_lt(x, UNIT64));
    let result = select(select(x, usual, f64_is_finite(x)), NAN64, f64_has_sign(x));
    return select(result, f64_neg(INFINITE64), f64_is_zero(x));
}

// The quotient makes up for what rounding the sum did to its logarithm.
fn f64_log1p(x: vec2u) -> vec2u {
    let total = f64_add(x, UNIT64);
    let ratio = select(UNIT64, f64_div(x, f64_sub(total, UNIT64)), f64_is_finite(x));
    return select(f64_mul(f64_log(total), ratio), x, u64_eq(total, UNIT64));
}

fn f64_logaddexp(x: vec2u, y: vec2u) -> vec2u {
    let gap = select(f64_sub(x, y), ZERO, f64_eq(x, y));  // equal infinities too
    return f64_add(f64_maximum(x, y), f64_log1p(f64_exp(f64_signed(gap, true))));
}

// 64 zeros and then the binary fraction 2 / pi, in rows of 128 bits. An array would be plainer, but
// lavapipe takes seconds to compile one that is indexed.
fn two_over_pi_row(row: u32) -> vec4u {
    var words = vec4u(0u, 0u, 0xa2f9836eu, 0x4e441529u);
    words = select(words, vec4u(0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u), row == 1u);
    words = select(words, vec4u(0xfe5163abu, 0xdebbc561u, 0xb7246e3au, 0x424dd2e0u), row == 2u);
    words = select(words, vec4u(0x06492eeau, 0x09d1921cu, 0xfe1deb1cu, 0xb129a73eu), row == 3u);
    words = select(words, vec4u(0xe88235f5u, 0x2ebb4484u, 0xe99c7026u, 0xb45f7e41u), row == 4u);
    words = select(words, vec4u(0x3991d639u, 0x835339f4u, 0x9c845f8bu, 0xbdf9283bu), row == 5u);
    words = select(words, vec4u(0x1ff897ffu, 0xde05980fu, 0xef2f118bu, 0x5a0a6d1fu), row == 6u);
    words = select(words, vec4u(0x6d367ecfu, 0x27cb09b7u, 0x4f463f66u, 0x9e5fea2du), row == 7u);
    words = select(words, vec4u(0x7527bac7u, 0xebe5f17bu, 0x3d0739f7u, 0x8a5292eau), row == 8u);
    words = select(words, vec4u(0x6bfb5fb1u, 0x1f8d5d08u, 0x56033046u, 0xfc7b6babu), row == 9u);
    return words;
}

// The 128 bits that begin `offset` into two rows.
fn row_between(first: vec4u, second: vec4u, offset: u32) -> vec4u {
    let by_two = (offset & 64u) != 0u;
    let front = select(first, vec4u(first.zw, second.xy), by_two);
    let back = select(second.xy, second.zw, by_two);
    let by_one = (offset & 32u) != 0u;
    let high = select(front, vec4u(front.yzw, back.x), by_one);
    let low = vec4u(high.yzw, select(back.x, back.y, by_one));
    return (high << vec4u(offset & 31u)) | ((low >> vec4u(1u)) >> vec4u(~offset & 31u));
}

// As for float32, with 192 bits.
fn f64_angle_reduced(x: vec2u) -> Angle64 {
    let parts = f64_split(x);
    let m = parts.significand;
    let first = u32(max(parts.exponent + 62, 0));
    let row = first >> 7u;
    let front = row_between(two_over_pi_row(row), two_over_pi_row(row + 1u), first & 127u);
    let back = row_between(two_over_pi_row(row + 1u), two_over_pi_row(row + 2u), first & 127u);
    let middle = u64_product(m, front.wz);
    let low = fixed_fma(m, back.yx, middle.low);
    let carried = u64_add(middle.high, u64_from_bool(u64_lt(low, middle.low)));
    let turns = u64_add(u64_mul(m, front.yx), carried);
    let is_back = (turns.y & 0x20000000u) != 0u;
    let flip = vec2u(select(0u, ~0u, is_back));
    let high = (turns ^ flip) & vec2u(~0u, 0x1fffffffu);
    let spare = u64_leading_zeros(high);
    let fraction = u64_up(high, spare) | u64_down(low ^ flip, 64u - spare);
    let rest = Split64(fixed_mul(fraction, QUARTER_PI_FIXED), -61 - i32(spare));
    let is_small = f64_abs(x).y < 0x3fe92000u;
    let small = normalized(parts, 0u);
    return Angle64(
        Split64(
            select(rest.significand, small.significand, is_small),
            select(rest.exponent, small.exponent, is_small),
        ),
        is_back & !is_small,
        select((turns.y + 0x20000000u) >> 30u, 0u, is_small),
    );
}

// (1 - sin(r) / r) / r^2, in z = r^2 up to 0.617.
fn fixed_sine_curvature(z: vec2u) -> vec2u {
    var total = vec2u(0x00d58bcfu, 0x00000000u);
    total = fixed_fms(total, z, vec2u(0xb090bf58u, 0x00000000u));
    total = fixed_fms(total, z, vec2u(0x99150494u, 0x0000006bu));
    total = fixed_fms(total, z, vec2u(0xc74a8c0au, 0x00002e3bu));
    total = fixed_fms(total, z, vec2u(0x0d00cc9bu, 0x000d00d0u));
    total = fixed_fms(total, z, vec2u(0x22222200u, 0x02222222u));
    total = fixed_fms(total, z, vec2u(0xaaaaaaaau, 0x2aaaaaaau));
    return total;
}

// (1 - cos(r)) / r^2, likewise.
fn fixed_cosine_curvature(z: vec2u) -> vec2u {
    var total = vec2u(0x0c7fccd8u, 0x00000000u);
    total = fixed_fms(total, z, vec2u(0xf753f624u, 0x00000008u));
    total = fixed_fms(total, z, vec2u(0x93e390a1u, 0x0000049fu));
    total = fixed_fms(total, z, vec2u(0x019de0a5u, 0x0001a01au));
    total = fixed_fms(total, z, vec2u(0x5b0575d2u, 0x005b05b0u));
    total = fixed_fms(total, z, vec2u(0xaaaaa869u, 0x0aaaaaaau));
    total = fixed_fms(total, z, vec2u(0xfffffffcu, 0x7fffffffu));
    return total;
}

// sin(|x| + quadrants * pi / 2), perhaps negated.
fn f64_sinusoid(x: vec2u, quadrants: u32, negated: bool) -> vec2u {
    let angle = f64_angle_reduced(x);
    let quadrant = angle.quadrant + quadrants;
    let is_odd = (quadrant & 1u) != 0u;
    let z = fixed_mul(as_fixed(angle.rest), as_fixed(angle.rest));
    let curvature = select(fixed_sine_curvature(z), fixed_cosine_curvature(z), is_odd);
    let lead = select(angle.rest.significand, vec2u(0u, SIGN), is_odd);
    let total = fixed_fms(lead, fixed_mul(z, curvature), lead);
    let negative = (((quadrant & 2u) != 0u) != negated) != (angle.is_back & !is_odd);
    let result = f64_nearest(Split64(total, select(angle.rest.exponent, -63, is_odd)), negative);
    return select(NAN64, result, f64_is_finite(x));
}

fn f64_sin(x: vec2u) -> vec2u { return f64_sinusoid(x, 0u, f64_has_sign(x)); }
fn f64_cos(x: vec2u) -> vec2u { return f64_sinusoid(x, 1u, false); }
fn f64_tan(x: vec2u) -> vec2u { return f64_div(f64_sin(x), f64_cos(x)); }
