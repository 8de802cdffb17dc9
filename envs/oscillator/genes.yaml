title: A gene oscillator under noisy sensors and faster decay
env: Oscillator-v1
policy: linear
episodes: 200
studies:
  sensors:
    disturbance:
      sweep: {ObservationNoise: {std: [0.25, 0.5, 1, 2]}}
  decay:
    disturbance:
      sweep: {ParameterChange: {c1: [0.04, 0.08, 0.12, 0.16]}}
