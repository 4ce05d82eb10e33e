"""Whether a network learns as well from a shuffle of extents as from an exact one."""

import json
import statistics

from ..datasets import FASHION_MNIST
from ..results import UNKNOWN, Figure, Outcome, Row, at_most
from ..session import Session
from ..system import Failure, python_command, run
from ..workspace import PACK, PACK_SHUFFLED, Packer

SEEDS, EPOCHS = 5, 3
WINDOW_SHARE = 0.05
TOLERANCE_POINTS = 0.5


def _train(session: Session, label: str, packer: Packer, *options: object) -> Row:
    dataset, workspace = session.dataset(FASHION_MNIST), session.workspace

    def perform() -> Row:
        folder = workspace.new_folder()
        with workspace.opened(dataset, packer) as image:
            output = run(session.program, "run", *options, image, folder, "--",
                         *python_command("train", folder, SEEDS, EPOCHS))
        return Row(label, details=json.loads(output))

    return session.measure(label, (dataset, packer, options),
                           lambda: workspace.volume(dataset, packer), perform, peer=False)


def _mean(trained: Row) -> Figure:
    if not (scores := trained.details.get("accuracies")):
        return Figure(trained.label, UNKNOWN)
    return Figure(f"{trained.label}: {min(scores):.2f}% to {max(scores):.2f}%, standard deviation "
                  f"{statistics.stdev(scores):.2f}; mean", statistics.mean(scores), "%")


def extents_accuracy(session: Session) -> Outcome:
    """Test accuracy on Fashion-MNIST stored by class: 5 seeds, 3 epochs, a window of 5%."""
    window_bytes = int(WINDOW_SHARE * session.workspace.data_bytes(session.dataset(FASHION_MNIST)))
    extents = "--shuffle", "extents", "--window", window_bytes
    exact = _train(session, "exact shuffle", PACK)
    others = [_train(session, "extents, packed with `--order shuffled`", PACK_SHUFFLED, *extents),
              _train(session, "extents, packed in path order", PACK, *extents)]
    if exact.details and any(each.details["first_batches"] == exact.details["first_batches"]
                             for each in others):
        raise Failure("--shuffle extents left the order as it was")
    means = [_mean(each) for each in (exact, *others)]
    return Outcome([], [*means, at_most(TOLERANCE_POINTS, "accuracy lost with `--order shuffled`",
                                        means[0].value - means[1].value, " points")])


CASES = [extents_accuracy]
