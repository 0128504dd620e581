"""Running a model in ONNX Runtime beside the policy that it was made from."""

from typing import Any

import numpy as np
import onnxruntime

from stalwart.interop.onnx.policy import port
from stalwart.interop.probing import gap, probes
from stalwart.policy import spaces
from stalwart.policy.policy import Policy


def open_session(model: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def check(model: bytes, policy: Policy) -> float:
    """The largest relative difference, over a batch of short episodes of random observations."""
    session, gaps = open_session(model), []
    names = [output.name for output in session.get_outputs()]
    inputs = [port("observation", route) for route, _ in spaces.leaves(policy.observation_space)]
    for probe in probes(policy, with_masks=policy.task.masked):
        feed = dict(zip(inputs, probe.leaves, strict=True))
        if probe.mask is not None:
            feed["mask"] = probe.mask
        if policy.memory_size:
            feed["memory"] = probe.memory
        theirs = dict(zip(names, session.run(None, feed), strict=True))

        chosen, memory = probe.follow(policy, theirs["outputs"])
        ours, actions = {"outputs": probe.outputs}, policy.task.actions.decode(chosen)
        if policy.memory_size:
            ours["next_memory"] = memory
        for route, _ in spaces.leaves(policy.action_space):
            ours[port("action", route)] = np.stack([spaces.follow(a, route) for a in actions])
        for name, expected in ours.items():
            gaps.append(gap(f"In ONNX Runtime, the model's {name!r}", expected, theirs[name]))
    return max(gaps)
