"""An `Evaluator`'s helper process. It answers each policy and cases with their episodes."""

from contextlib import closing

from stalwart.evaluation.player import HelpingPlayer
from stalwart.helpers import serve
from stalwart.processes import Line


def answer(line: Line) -> None:
    with closing(HelpingPlayer()) as player:
        while True:
            line.send(player.answer(line.recv()))


if __name__ == "__main__":
    serve(answer)
