// Conversions. A real number out of an integer's range gives what it gives on x86.

const LOWEST64 = vec2u(0u, SIGN);

fn i32_from_u32(x: u32) -> i32 { return i32(x); }
fn i32_from_u64(x: vec2u) -> i32 { return i32(x.x); }
fn u32_from_i32(x: i32) -> u32 { return u32(x); }
fn u32_from_u64(x: vec2u) -> u32 { return x.x; }
fn u64_from_i32(x: i32) -> vec2u { return vec2u(u32(x), u32(x >> 31u)); }
fn u64_from_u32(x: u32) -> vec2u { return vec2u(x, 0u); }

// Kept, or a compiler would cancel this with a conversion back.
fn f32_from_i32(x: i32) -> f32 { return kept(f32(x)); }
fn f32_from_u32(x: u32) -> f32 { return kept(f32(x)); }

fn f32_from_i64(x: vec2u) -> f32 {
    return negated_if(f32_from_u64(i64_abs(x)), i64_is_negative(x));
}

fn f32_from_u64(x: vec2u) -> f32 {
    let top = normalized(Split64(x, 32), 0u);
    let sticky = top.significand.y | min(top.significand.x, 1u);
    return kept(f32(sticky) * power_of_two(top.exponent));
}

fn f32_from_f64(x: vec2u) -> f32 {
    let size = select(nearest_bits(f64_split(x), 23u, 127).x, QUIET_NAN, f64_is_nan(x));
    return opaque(size | (x.y & SIGN));
}

// With a sticky bit in float32's last place, the number is rounded only once.
fn f16_from_f64(x: vec2u) -> f32 {
    let sticky = min(x.x & 0x1fffffffu, 1u) << 29u;
    return f32_from_f64(vec2u((x.x & 0xe0000000u) | sticky, x.y));
}

fn f64_from_u64(x: vec2u) -> vec2u { return f64_nearest(Split64(x, 0), false); }

fn f64_from_i64(x: vec2u) -> vec2u {
    return f64_nearest(Split64(i64_abs(x), 0), i64_is_negative(x));
}

fn f64_from_u32(x: u32) -> vec2u { return f64_from_u64(u64_from_u32(x)); }
fn f64_from_i32(x: i32) -> vec2u { return f64_from_i64(u64_from_i32(x)); }

fn f64_from_f32(x: f32) -> vec2u {
    let parts = split(x);
    let field = select(2047u, u32(parts.exponent + 1046), is_finite(x));
    let size = u64_up(vec2u(parts.significand & 0x7fffffu, 0u), 29u) | vec2u(0u, field << 20u);
    return f64_signed(select(size, ZERO, is_zero(x)), has_sign(x));
}

// The whole part of a size, modulo 2^64.
fn whole_part(x: Split64) -> vec2u {
    let raised = u64_up(x.significand, u32(x.exponent));
    return select(raised, u64_down(x.significand, u32(-x.exponent)), x.exponent < 0);
}

fn i64_from_f64(x: vec2u) -> vec2u {
    let parts = f64_split(x);
    let whole = u64_negated_if(whole_part(parts), f64_has_sign(x));
    return select(whole, LOWEST64, parts.exponent > 10);
}

fn u64_from_f64(x: vec2u) -> vec2u {
    return select(whole_part(f64_split(x)), i64_from_f64(x), f64_has_sign(x) | f64_is_nan(x));
}

fn i32_from_f64(x: vec2u) -> i32 {
    return i32(select(i64_from_f64(x).x, SIGN, f64_split(x).exponent > -22));
}

fn i32_from_f32(x: f32) -> i32 { return i32(select(-0x1p31f, x, is_smaller(x, 0x1p31f))); }
fn u32_from_f64(x: vec2u) -> u32 { return i64_from_f64(x).x; }
fn u32_from_f32(x: f32) -> u32 { return i64_from_f32(x).x; }
fn i64_from_f32(x: f32) -> vec2u { return i64_from_f64(f64_from_f32(x)); }
fn u64_from_f32(x: f32) -> vec2u { return u64_from_f64(f64_from_f32(x)); }
