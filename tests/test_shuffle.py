"""The shuffle predictor alone, on generated traces. "Blind" opens are those it did not predict."""

import itertools
import os
import random

import pytest

from shuffles import (early_seed, epoch, generator, interleave, processes, randperm, shuffled,
                      uneven_epoch)
from support import infer, pack

# Blind opens: enough for the sieve to begin, for it to find an early seed, and for a cheap guess.
READY = 800
SIEVED = READY + 20
GUESSED = 60


def classes(root, count, extension="jpg"):
    return sorted(f"{root}/c{number % 7}/{number:05}.{extension}" for number in range(count))


TRAIN, VAL = classes("train", 6001), classes("val", 1500)
FEATURES = [f"pairs/features/{number:05}.pt" for number in range(3000)]
LABELS = [f"pairs/labels/{number:05}.pt" for number in range(3000)]
PHOTOS = [f"mixed/{number:05}.jpg" for number in range(3000)]
MASKS = [f"mixed/{number:05}.png" for number in range(3000)]
NUMBERED = [f"numbered/{number}.npy" for number in range(3000)]
ARRAYS = classes("arrays", 2000, "npy")
SMALL = classes("small", 300)
STRAYS = ["labels.csv", "train/c0/notes.txt", "train/cover.jpg"]


def make_files(root, paths):
    for folder in {os.path.dirname(path) for path in paths}:
        (root / folder).mkdir(parents=True, exist_ok=True)
    for path in paths:
        (root / path).touch()
    return root


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    paths = TRAIN + VAL + FEATURES + LABELS + PHOTOS + MASKS + NUMBERED + ARRAYS + SMALL + STRAYS
    return pack(make_files(tmp_path_factory.mktemp("shuffle") / "data", paths))


def sieve(image, *traces, **options):
    return infer(image, *traces, hold=READY, **options)


def unseeded(samples, variant=0):
    return shuffled(samples, early_seed(len(samples), variant))


def rank_of(samples, seed, rank, ranks):
    order = shuffled(samples, seed)
    return (order + order[:-len(order) % ranks])[rank::ranks]


@pytest.mark.parametrize("workers, batch, reads", [
    (1, 64, 655), (2, 8, 660), (2, 32, 665), (2, 64, 670), (2, 128, 770), (2, 256, 800),
    (3, 16, 680), (8, 32, 770), (8, 256, 1830)])
def test_usual_loaders_are_solved_as_soon_as_the_reads_allow(image, workers, batch, reads):
    [first] = infer(image, epoch(unseeded(TRAIN), workers, batch), hold=reads)
    assert first.blind <= reads + 10
    assert (first.predictor, first.orders, first.explanation) == ("shuffle", 1, "")


def test_a_seed_deep_in_the_search_is_found(image):
    [first] = sieve(image, epoch(shuffled(TRAIN, early_seed(len(TRAIN), part=50))))
    assert first.blind <= SIEVED


def test_an_unusual_batch_size_is_found_slowly_and_then_remembered(image):
    first, second = sieve(image, *(epoch(unseeded(TRAIN, number), batch=48) for number in range(2)),
                          steps=1400)
    assert SIEVED < first.blind < SIEVED + 200
    assert second.blind <= SIEVED
    assert second.live_orders == 1


def test_an_unsolvable_order_is_explained_and_then_left_alone(image):
    without_one = TRAIN[:3000] + TRAIN[3001:]
    first, *later = infer(image, *(epoch(unseeded(without_one, number))[:1000]
                                   for number in range(4)), hold=READY, steps=1100)
    assert first.steps > 1024 and first.orders == 0
    for each in later:
        assert each.steps < 150 and each.orders == 0
        assert 'no plain PyTorch shuffle of the 6001 files in "train"' in each.explanation
        assert "stridefs run" in each.explanation


@pytest.mark.parametrize("workers", [[32766, 32767, 301, 302], [4194303, 305]])
def test_pids_may_wrap(image, workers):
    assert sieve(image, epoch(unseeded(TRAIN), workers))[0].blind <= SIEVED


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("read", [6001, 5952, 2000], ids=["whole", "drop_last", "cut_short"])
def test_lasting_processes_are_solved_each_epoch(image, workers, read):
    pids = processes(workers)
    epochs = sieve(image, *(epoch(unseeded(TRAIN, number)[:read], pids) for number in range(3)))
    assert max(each.blind for each in epochs) <= SIEVED
    assert epochs[-1].live_orders == 1


def test_a_last_batch_of_one_does_not_shift_the_next_epoch(image):
    pids = processes(2)
    epochs = sieve(image, *(epoch(unseeded(TRAIN, number), pids, 16) for number in range(2)))
    assert len(TRAIN) % 16 == 1 and epochs[1].blind <= SIEVED


def test_lasting_workers_are_solved_after_an_epoch_that_was_not(image):
    pids = processes(2)
    unsolved = epoch(shuffled(TRAIN, early_seed(len(TRAIN), part=900)), pids)
    first, second = sieve(image, ["hold 0", *unsolved[:100], "hold 6000", *unsolved[100:]],
                          epoch(unseeded(TRAIN), pids))
    assert first.blind == len(TRAIN) and second.blind <= SIEVED


def test_lasting_workers_are_solved_when_the_waiting_begins_in_mid_epoch(image):
    pids = processes(2)
    epochs = [epoch(unseeded(TRAIN, number), pids) for number in range(4)]
    counts = infer(image, ["hold 9000", *epochs[0], *epochs[1], *epochs[2]],
                   [f"hold {READY}", *epochs[3]])
    assert counts[1].blind <= SIEVED


def test_a_validation_pass_in_the_same_process_does_not_shift_the_next_epoch(image):
    main = processes(1)
    epochs = sieve(image, *(epoch(samples, main) for samples in
                            [VAL, unseeded(TRAIN), VAL, unseeded(TRAIN, 1)]))
    assert epochs[1].blind <= SIEVED and epochs[3].blind <= SIEVED


def test_path_order_needs_no_search(image):
    assert infer(image, epoch(TRAIN))[0].steps == 0


def test_a_look_at_one_sample_does_not_shift_the_epoch(image):
    assert sieve(image, epoch(["labels.csv", TRAIN[0], *unseeded(TRAIN)], 1))[0].blind <= SIEVED


def test_workers_that_were_killed_are_not_counted(image):
    killed, next_try = sieve(image, epoch(unseeded(TRAIN), 4)[:300], epoch(unseeded(TRAIN, 1)))
    assert killed.orders == 0 and next_try.blind <= SIEVED


@pytest.mark.parametrize("sample", [
    lambda path: (path, path, path),
    lambda path: (path, "labels.csv", path),
    lambda path: (path, "train/c0/notes.txt") if path.endswith("3.jpg") else path,
], ids=["thrice", "around_a_label", "now_and_then"])
def test_stray_opens_do_not_shift_a_stream(image, sample):
    trace = epoch([sample(path) for path in unseeded(TRAIN)])
    strays = sum(not line.endswith(".jpg") for line in trace)
    hold = READY * len(trace) // len(TRAIN)
    assert infer(image, trace, hold=hold)[0].blind <= hold + strays + 20


@pytest.mark.parametrize("pairs", [zip(FEATURES, LABELS), zip(PHOTOS, MASKS)],
                         ids=["two_folders", "two_extensions"])
def test_both_files_of_a_pair_are_predicted(image, pairs):
    assert infer(image, epoch(shuffled(list(pairs), 7)))[0].blind <= 2 * GUESSED


@pytest.mark.parametrize("samples", [FEATURES, NUMBERED, sorted(NUMBERED), ARRAYS, VAL],
                         ids=["flat", "numeric", "by_name", "DatasetFolder", "val"])
def test_other_lists_are_recognised(image, samples):
    assert sieve(image, epoch(unseeded(samples)))[0].blind <= SIEVED


def test_a_dataset_of_links_is_found_from_the_files_that_they_lead_to(tmp_path):
    root = make_files(tmp_path / "data", VAL)
    subset = [path.replace("val", "subset") for path in VAL if path < "val/c4"]
    soft = sorted(f"soft/c{number % 3}/{number}.jpg" for number in range(600))
    hard = [path.replace("soft", "whole") for path in soft]
    for folder in {os.path.dirname(path) for path in [*soft, *hard, "subset/"]}:
        (root / folder).mkdir(parents=True)
    for number in range(4):
        (root / f"subset/c{number}").symlink_to(f"../val/c{number}")
    for target, soft_link in zip(VAL[::2], soft):
        (root / soft_link).symlink_to(f"../../{target}")
    for target, hard_link in zip(VAL[1::2], hard):
        os.link(root / target, root / hard_link)
    linked = pack(root)
    for samples in subset, soft, hard:
        rng = generator(5)
        rng.getrandbits(64)
        first, second = infer(linked, *(
            epoch([samples[item] for item in randperm(rng, len(samples))]) for _ in range(2)))
        assert first.blind <= 2 * GUESSED and second.blind <= GUESSED


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("seed, most_blind", [(0, GUESSED), (2**31 - 1, GUESSED), (99999, GUESSED)])
def test_a_generator_is_followed_through_the_epochs(image, seed, most_blind, persistent):
    rng, pids, traces = generator(seed), processes(2), []
    for number in range(3):
        if number == 0 or not persistent:
            rng.getrandbits(64)
        order = [TRAIN[item] for item in randperm(rng, len(TRAIN))]
        randperm(rng, len(TRAIN))
        traces.append(epoch(order, pids if persistent else 2))
    assert max(each.blind for each in infer(image, *traces)) <= most_blind


@pytest.mark.parametrize("weights, first_blind", [(0, GUESSED), (3_000_000, SIEVED)])
def test_a_seeded_script_is_sieved_once_at_most(image, weights, first_blind):
    parent = generator(42)
    parent.randbytes(4 * weights)
    seeds = (parent.getrandbits(128) >> 96 for _ in itertools.count())
    if weights:
        seeds = itertools.dropwhile(lambda seed: generator(seed).getstate()[1][2] >> 25, seeds)
    first, *later = (epoch(shuffled(TRAIN, next(seeds))) for _ in range(3))
    epochs = infer(image, [f"hold {READY if weights else 0}", *first], *later)
    assert epochs[0].blind <= first_blind
    assert max(each.blind for each in epochs[1:]) <= GUESSED


@pytest.mark.parametrize("ranks, here, workers, batch", [
    (1, [0], 2, 64), (4, range(4), 2, 32), (4, range(4), 0, 32), (32, [19], 2, 16), (2, [1], 3, 1),
    (2, [1], 3, 2)])
def test_distributed_ranks_run_on_into_the_next_epoch(image, ranks, here, workers, batch):
    mains = processes(ranks)
    first, *later = infer(image, *(
        interleave(*(epoch(rank_of(TRAIN, 1234 + number, rank, ranks), workers or [mains[rank]],
                           batch, mains[rank] if workers else 50) for rank in here))
        for number in range(3)))
    assert first.predictor == "distributed" and first.blind <= 50 * len(here)
    # With batches of one, each worker looks like a rank, and their orders overlap between epochs.
    assert all(each.steps == 0 and each.blind <= (0 if batch > 1 else GUESSED) for each in later)


@pytest.mark.parametrize("workers, batch, hold", [(2, 64, 0), (3, 256, 600), (4, 256, 100)])
def test_each_rank_has_one_order_however_unevenly_its_workers_run(image, workers, batch, hold):
    rng = random.Random(hold)
    _, second = infer(image, *(
        interleave(*(uneven_epoch(rank_of(TRAIN, seed, rank, 2), workers, batch, rank + 1, rng)
                     for rank in range(2))) for seed in range(2)), hold=hold)
    assert second.live_orders == 2 and second.blind <= GUESSED


def workers_apart(samples, batch):
    """The opens of each of two workers."""
    pids = processes(2)
    trace = epoch(samples, pids, batch)
    return [[line for line in trace if line.startswith(f"{pid} ")] for pid in pids]


@pytest.mark.parametrize("ahead, late", [(0, 1), (1, 0)])
def test_a_late_worker_is_taken_for_neither_a_new_loader_nor_a_split(image, ahead, late):
    opens = workers_apart(rank_of(TRAIN, 0, 1, 2), 256)
    trace = (opens[ahead][:512] + opens[late][:100]
             + interleave(opens[late][100:], opens[ahead][512:]))
    first, second = infer(image, trace, epoch(rank_of(TRAIN, 1, 1, 2), batch=256), hold=500)
    assert (first.predictor, first.live_orders, second.blind) == ("distributed", 1, 0)


def test_a_rank_keeps_its_first_order_while_its_workers_spread_out(image):
    early, late = workers_apart(rank_of(TRAIN, 0, 1, 2), 64)
    first, second = infer(image, early[:11] + late[:2] + early[11:20] + late[2:20]
                          + interleave(early[20:], late[20:]), epoch(rank_of(TRAIN, 1, 1, 2)))
    assert (first.orders, second.blind) == (1, 0)


@pytest.mark.parametrize("seed", [0, 1234 + 57])
def test_a_late_first_rank_is_not_taken_for_a_plain_shuffle(image, seed):
    early, late = (epoch(rank_of(TRAIN, seed, rank, 2), 1) for rank in (1, 0))
    [both] = infer(image, early[:100] + interleave(early[100:], late))
    assert (both.predictor, both.live_orders) == ("distributed", 2) and both.blind <= GUESSED


def test_an_epoch_that_is_solved_after_its_end_leads_to_the_next(image):
    first, second = (epoch(rank_of(TRAIN, seed, 1, 2)[:400], 1 + seed) for seed in range(2))
    [both] = infer(image, first + second, hold=403)
    assert both.live_orders == 1 and both.blind <= 400 + GUESSED


def test_a_first_rank_with_a_larger_seed_runs_on_into_the_next_epoch(image):
    first, second = infer(image, *(epoch(rank_of(TRAIN, seed, 0, 2)) for seed in (54321, 54322)))
    assert first.predictor == "distributed" and first.blind <= GUESSED and second.blind == 0


def test_a_sampler_without_set_epoch_is_learned(image):
    _, second, third = infer(image, *(epoch(rank_of(TRAIN, 0, 1, 2)) for _ in range(3)))
    assert second.blind <= GUESSED and third.blind == 0


def test_a_distributed_epoch_may_be_cut_short(image):
    epochs = infer(image, *(epoch(rank_of(TRAIN, seed, 0, 2)[:1500]) for seed in range(3)))
    assert max(each.blind for each in epochs) <= GUESSED


def test_a_small_dataset_is_guessed(image):
    assert infer(image, epoch(rank_of(SMALL, 0, 1, 2), 1))[0].blind <= 30


@pytest.mark.parametrize("seed, size", [(42, 4800), (42, 4801), (0, 5001), (1234, 5400)])
def test_random_split_is_solved_with_its_validation_slice(image, seed, size):
    split = shuffled(TRAIN, seed)
    epochs = sieve(image, *(epoch(samples) for number in range(2)
                            for samples in [unseeded(split[:size], number), split[size:]]))
    assert epochs[0].blind <= SIEVED and epochs[2].blind <= SIEVED
    assert epochs[1].blind <= GUESSED and epochs[3].blind <= GUESSED


def test_a_validation_slice_is_solved_on_its_own(image):
    assert infer(image, epoch(shuffled(TRAIN, 42)[4000:]))[0].blind <= 600


@pytest.mark.parametrize("workers, parents, other", [
    (2, (100, 200), TRAIN), (1, (100, 100), TRAIN), (2, (100, 100), VAL)],
    ids=["two_jobs", "two_jobs_from_one_shell", "two_loaders"])
def test_loaders_may_run_side_by_side(image, workers, parents, other):
    [both] = infer(image, interleave(epoch(unseeded(TRAIN), workers, parent=parents[0]),
                                     epoch(unseeded(other, 1), workers, parent=parents[1])),
                   hold=2 * READY)
    assert both.blind <= 2 * SIEVED and both.live_orders == 2


def test_memory_is_a_few_bytes_a_file_and_does_not_grow(image):
    epochs = infer(image, *(epoch(rank_of(TRAIN, seed, 0, 1), 8) for seed in range(30)))
    assert epochs[-1].peak_bytes < 8 * len(TRAIN) + 100_000
    assert epochs[-1].peak_bytes <= epochs[-10].peak_bytes
