"""A robot's loop. Put your own microphones and wheels in place of the simulated ones."""

import math

import sonomesh

head = sonomesh.load_head().scaled(1.05)  # the robot is not told
world = sonomesh.World.draw(seed=3, rt60_ms=250, head=head, sounds=["voice"], furnished=True)
listen, pose = world.ears(), world.start

robot = sonomesh.Robot(room=(10, 10), goal=world.goal, sample_rate=16_000)
for _ in range(240):
    step = robot.step(listen(*pose), pose)  # 0.25 s as (2, samples), and (x, y, heading)
    if step.arrived:
        break
    pose = step.move  # drive there, then read the odometry

x, y = step.belief.position
print(f"The source is at ({x:.2f}, {y:.2f}), {math.dist((x, y), world.source):.2f} m off.")
