"""An agent of your own: REINFORCE, in one class. It gets both runners, resuming and the files."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

import stalwart
from stalwart.extend import Actor, OnPolicyAgent, Stochastic

ADAM = optax.scale_by_adam()


class Reinforce(OnPolicyAgent):
    name: ClassVar = "reinforce"
    metrics: ClassVar = ("loss",)

    @classmethod
    def objection(cls, task):
        is_one_choice = task.actions.width == len(task.actions.choices) == 1
        return None if is_one_choice else "one Discrete action"

    def init(self, rng):
        network = self.builder(rng).network(self.task.observations, self.task.actions.choices[0])
        return {"network": network, "adam": ADAM.init(network)}

    def policy(self, state):
        return Actor(state["network"], Stochastic(self.task.actions.choices, log_std=np.zeros(0)))

    def update(self, state, rollout, key, clock):
        steps = rollout.transitions  # Of shape (steps, envs).

        def look_back(later, step):
            total = step.reward + self.config.gamma * (1 - step.ended) * later
            return total, total

        _, returns = jax.lax.scan(look_back, jnp.zeros(self.config.envs), steps, reverse=True)
        advantage = returns - returns.mean(axis=1, keepdims=True)

        def loss(network):
            logits = network(rollout.preprocess(steps.observation))
            taken = steps.action[..., 0].astype(int)
            return (
                advantage * optax.softmax_cross_entropy_with_integer_labels(logits, taken)
            ).mean()

        value, grads = jax.value_and_grad(loss)(state["network"])
        direction, adam = ADAM.update(grads, state["adam"])
        network = jax.tree.map(lambda w, d: w - self.config.lr * d, state["network"], direction)
        return {"network": network, "adam": adam}, {"loss": value}


if __name__ == "__main__":
    print(stalwart.train(Reinforce, "CartPole-v1", steps=200_000, config={"lr": 2e-3}).return_mean)
