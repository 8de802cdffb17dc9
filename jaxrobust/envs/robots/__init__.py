"""MuJoCo's robots. These modules need the `mujoco` extra, so others import them only when they meet one.

model        a compiled model, with its contacts and its parameters by name
editing      those parameters written into MuJoCo's own fields
tasks        observations, rewards and endings, as array code; stock recognises Gymnasium's
simulator    the interface to the physics: batch (MuJoCo itself), mjx, or planar
environment  a task on a simulator, as a gymnax environment
"""
