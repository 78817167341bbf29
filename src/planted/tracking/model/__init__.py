"""The model: what a movie is assumed to be.

    frame = background + Σ amplitude × spot(pixel − position) + noise

camera
    The background is smooth in space and time, plus a fixed image, plus a haze that is new in
    each frame. The noise has a smooth map, and grows with a spot's own light.
spot
    Each particle shows one of a few learned radial profiles, stretched by its own size and
    ellipticity. Its amplitude comes from a learned law, and changes slowly along its track.
dynamics
    Particles are born uniformly, die at a steady rate, go dark for gaps of a learned law, and
    switch between modes of motion, each a diffusion with or without a persistent velocity.
"""
