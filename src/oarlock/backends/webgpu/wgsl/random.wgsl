// Threefry-2x32 with 20 rounds, as in primitives/random.py.

fn threefry_round(state: vec2u, distance: u32) -> vec2u {
    let sum = state.x + state.y;
    return vec2u(sum, funnel(state.y, state.y, distance) ^ sum);
}

fn threefry_group(state: vec2u, distances: vec4u) -> vec2u {
    let midway = threefry_round(threefry_round(state, distances.x), distances.y);
    return threefry_round(threefry_round(midway, distances.z), distances.w);
}

fn u64_random_bits(key: vec2u, counter: vec2u) -> vec2u {
    let keys = vec3u(key, key.x ^ key.y ^ 0x1bd11bdau);
    let odd = vec4u(13u, 15u, 26u, 6u);
    let even = vec4u(17u, 29u, 16u, 24u);
    var state = counter + key;
    state = threefry_group(state, odd) + keys.yz + vec2u(0u, 1u);
    state = threefry_group(state, even) + keys.zx + vec2u(0u, 2u);
    state = threefry_group(state, odd) + keys.xy + vec2u(0u, 3u);
    state = threefry_group(state, even) + keys.yz + vec2u(0u, 4u);
    return threefry_group(state, odd) + keys.zx + vec2u(0u, 5u);
}
