"""An Equinox network of your own, in place of the actor's and the critic's perceptrons."""

import equinox as eqx
import jax

import stalwart


class Residual(eqx.Module):
    entry: eqx.nn.Linear
    block: eqx.nn.Linear
    exit: eqx.nn.Linear

    def __init__(self, inputs, outputs, key):
        keys = jax.random.split(key, 3)
        self.entry = eqx.nn.Linear(inputs, 32, key=keys[0])
        self.block = eqx.nn.Linear(32, 32, key=keys[1])
        self.exit = eqx.nn.Linear(32, outputs, key=keys[2])

    def __call__(self, features):
        x = self.entry(features)
        return self.exit(x + jax.nn.gelu(self.block(x)))


if __name__ == "__main__":
    run = stalwart.train("ppo", "CartPole-v1", steps=30_000, network=Residual)
    # A file holds weights and never code, so loading takes the network again.
    policy = stalwart.load(run.path, network=Residual)
    print(stalwart.evaluate(policy).return_mean)
