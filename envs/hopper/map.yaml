title: Hopper over mass and friction
env: Hopper-v5
policy: ppo
episodes: 32
disturbance:
  grid:
    ParameterScale:
      mass: [0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.3, 1.4]
      friction: [0.4, 0.55, 0.7, 0.85, 1.0, 1.15, 1.3, 1.45, 1.6]
