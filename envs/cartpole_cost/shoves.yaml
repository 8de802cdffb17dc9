title: A cart-pole shoved harder than its motor can push
env: CartPoleCost-v1
params: {clip_action: false}
policy: linear
episodes: 200
success: truncated
disturbance:
  sweep: {ActionImpulse: {magnitude: [50, 100, 150, 200], time: 1}}
