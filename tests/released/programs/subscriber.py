"""Print each position from `sonomesh demo --publish 127.0.0.1:5570`."""

import sys

import zmq

socket = zmq.Context().socket(zmq.SUB)
socket.connect(f"tcp://{sys.argv[1] if len(sys.argv) > 1 else '127.0.0.1:5570'}")
socket.subscribe('{"type": "estimate"')
while True:
    estimate = socket.recv_json()
    for source in estimate["sources"]:
        print(estimate["time"], source["id"], source["x"], source["y"], source["z"], flush=True)
