"""What an audit finds, what mending a set by it is worth, and what it costs."""

from harness import SHARED
from measuring import MIB, generated, job, ours
from pictures import write_tar
from planted import f1_score, findings, omniglot, pairs_of, plant

DECK = SHARED / "decks/omniglot_small.toml"


def packed(folder, name, files):
    ours("pack", write_tar(folder / f"{name}.tar", files), "--out", folder / name)
    return folder / name


def trained(data, name, *keys):
    run = data.with_name(f"run {name}")
    ours("train", DECK, f"data.train={data}", f"output={run}", *keys, ranks=2)
    return run


def audited(run, data):
    ours("audit", "--model", run, "--data", data, "--out", run / "audit", ranks=2)
    return run / "audit"


def accuracy(audit, planted):
    wrong = findings(audit, "mislabelled")
    moves = [row["other"] == planted.flipped.get(row["image"]) for row in wrong if row["action"] == "relabel"]
    f1 = f1_score([row["image"] for row in wrong], planted.flipped)
    return f"F1 {f1:.3f}; {sum(moves)} of {len(moves)} relabelled rightly"


def planted_faults(folder):
    """Omniglot with 5% of labels flipped, 25 classes split and 100 copies, by a model trained on that; and clean."""
    files = omniglot("background")
    planted = plant(files, flipped_share=0.05, splits=25, copies=100)
    data = packed(folder, "dirty", planted.files)
    audit = audited(trained(data, "dirty"), data)
    yield f"wrong labels: {accuracy(audit, planted)}"
    twins = pairs_of(findings(audit, "twin_classes")[:100], "class")
    yield f"split classes among the first 100 pairs: {len(planted.splits & set(twins))} of 25"
    yield f"copies: {len(planted.copies & set(pairs_of(findings(audit, 'duplicate'), 'image')))} of 100"
    data = packed(folder, "clean", files)
    flagged = {row["image"] for row in findings(audited(trained(data, "clean"), data)) if row["image"]}
    yield f"clean set: {len(flagged) / len(files):.2%} of the images flagged"


def cleaning(folder):
    """R@1 on Omniglot's unseen alphabets, with 30% of labels flipped: before and after audit and edit."""
    files = omniglot("background")
    unseen = packed(folder, "unseen", omniglot("evaluation"))

    def recall_at_1(run):
        ours("embed", "--model", run, "--data", unseen, "--out", run / "unseen.h5", ranks=2)
        return ours("retrieve", "--queries", run / "unseen.h5", ranks=2)["query_to_gallery"]["R@1"]

    yield f"clean labels: {recall_at_1(trained(packed(folder, 'clean', files), 'clean')):.3f}"
    planted = plant(files, flipped_share=0.3)
    dirty = packed(folder, "dirty", planted.files)
    for centres in 1, 3:
        run = trained(dirty, f"dirty {centres}", f"head.sub_centres={centres}")
        mended = folder / f"mended {centres}"
        audit = audited(run, dirty)
        ours("pack", dirty, "--edits", audit / "findings.csv", "--out", mended)
        after = recall_at_1(trained(mended, mended.name))
        yield f"sub-centres {centres}: {recall_at_1(run):.3f}, and {after:.3f} with one centre on the mended set"
        yield f"  its audit: {accuracy(audit, planted)}"


def audit_at_scale(folder):
    """an audit's time and memory at 10,000 and 100,000 images; 20 a class, 512 dimensions, a tiny network, two ranks"""
    keys = ["data.size=16", "backbone.widths=[8,16]", "backbone.depths=[1,1]", "train.batch=128", "train.max_steps=300"]
    training = job(folder, generated(folder, 500, 10_000, 16), *keys, "train.micro_batch=64", "optimizer.lr=0.05")
    ours("train", *training, ranks=2)
    for images in 10_000, 100_000:
        data = generated(folder, images // 20, images, 16)
        model = training[2].partition("=")[2]
        result = ours("audit", "--model", model, "--data", data, "--out", folder / f"audit-{images}", ranks=2)
        stages = ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in result["seconds"].items())
        memory = f"{max(result['peak_bytes']) / MIB:.0f} MiB a rank of {result['planned_bytes'] / MIB:.0f} planned"
        yield f"{images:,}: {sum(result['seconds'].values()):.1f} s ({stages}); {memory}"


BENCHMARKS = {"planted-faults": planted_faults, "cleaning": cleaning, "audit-at-scale": audit_at_scale}
