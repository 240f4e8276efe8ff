"""Time to a target loss: a small CNN on Fashion-MNIST, by optimizer and number of replicas."""

from dataclasses import replace

from studylib.datasets import fashion_mnist
from studylib.errors import positive_number, whole_number
from studylib.running.sweep import Target, repeated
from studylib.studies.parameters import Options, choice, each, text, whole_numbers
from studylib.studies.protocol import Protocol
from studylib.trial import Schedule, Trial

STUDY_TARGET_LOSS = 0.25
BATCH_PER_REPLICA = 64
LEARNING_RATES = {"adam": 0.001, "sgd": 0.01}  # Keras's defaults


def plan(target: Target, options: Options) -> list[Trial]:
    dataset = fashion_mnist.locate(options["data"])
    schedule = _schedule(target, options, small_data=dataset == fashion_mnist.DIGITS)
    batch = options["batch_size"] or BATCH_PER_REPLICA
    counts = options["replicas"] or sorted({1, target.replica_counts()[-1]})
    knobs = {"image": dataset.image}

    def training(optimizer: str, n: int, schedule: Schedule) -> Trial:
        single = target.trial(
            "small_cnn", knobs, task="convergence", data="arrays", optimizer=optimizer, **dataset.settings()
        )
        scaled = replace(single, learning_rate=LEARNING_RATES[optimizer] * n, schedule=schedule)
        # The protocol's CPU is one replica on every core; it is throughput that needs pinning.
        return replace(target.scaling_series(scaled, batch, [n])[0], pinned=False)

    optimizers = options["optimizers"] or list(LEARNING_RATES)
    # On a CPU each epoch is dear, so only the first curve goes on long enough to show overfitting.
    past = [target.by_profile(0, 1, 6, 10), 10 if target.real_sizes else target.by_profile(0, 0, 1, 10)]
    # A CPU's replicas share its cores, so they show only whether the epochs change: Adam is enough.
    set_ups = [(o, n) for n in counts for o in optimizers if target.real_sizes or n == counts[0] or o == optimizers[0]]
    curves = [
        training(optimizer, n, replace(schedule, checkpoints_past_target=past[position > 0]))
        for position, (optimizer, n) in enumerate(set_ups)
    ]
    timed = [training("adam", n, schedule) for o, n in set_ups if o == "adam" and (target.real_sizes or n == counts[0])]
    repeats = options["repeats"] or target.repeats
    training_repeats = repeats if options["repeats"] or target.real_sizes else repeats - 1
    scaling = target.scaling_series(
        target.trial("small_cnn", knobs), batch, options["replicas"] or target.replica_counts()
    )
    # The run that draws the curve is also the first timed one.
    return [*curves, *repeated(timed, training_repeats)[len(timed) :], *repeated(scaling, repeats)]


def _schedule(target: Target, options: Options, small_data: bool) -> Schedule:
    whole = target.real_sizes or target.profile == "standard" or (small_data and target.profile == "quick")
    examples, loss, epochs = (None, STUDY_TARGET_LOSS, 40) if whole else (3072, 0.7, 8)
    if target.profile == "smoke":
        examples, loss, epochs = 256, 2.2, 2
    return Schedule(
        checkpoints=options["max_epochs"] or epochs,
        target_loss=options["target_loss"] or loss,
        train_examples=options["train_examples"] or examples,
    )


PROTOCOL = Protocol(
    plan,
    {
        "data": text,
        "target_loss": positive_number,
        "max_epochs": whole_number,
        "train_examples": whole_number,
        "batch_size": whole_number,
        "optimizers": each(choice(LEARNING_RATES)),
        "replicas": whole_numbers,
        "repeats": whole_number,
    },
    models=("small_cnn",),
)
