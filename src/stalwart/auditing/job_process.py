"""A `JobPool`'s helper process. It sets up a runner like its parent's, and answers each job."""

import warnings

from stalwart.helpers import importing, serve
from stalwart.processes import Line


def answer(line: Line) -> None:
    with importing():
        from stalwart.auditing.job_pool import Answer, Setup
        from stalwart.auditing.jobs import JobRunner
        from stalwart.envs import payload
        from stalwart.envs.definitions import definitions_of
        from stalwart.evaluation.player import has_independent_episodes

    setup: Setup = payload.unwrap(line.recv())
    victim, trial = setup.victim, setup.trial
    if victim.max_envs != setup.max_envs:
        return
    if setup.definitions and setup.definitions != definitions_of(victim.factory):
        return
    with trial.arena_for(victim) as arena:
        runner = JobRunner(arena, setup.threat, trial, setup.keeps_states)
        if victim.model is None or not has_independent_episodes(victim.factory):
            # It may depend on earlier episodes, or on what a script has changed in its module.
            arena.play(trial.seeds[-2:])
            if runner.natural.score != setup.natural:
                return
        line.send(None)
        while True:
            job = line.recv()
            with warnings.catch_warnings(record=True, action="default") as warned:
                result = runner.do(job)
            line.send(Answer(result, [each.message for each in warned]))


if __name__ == "__main__":
    serve(answer)
