from surgery.data.secrets import LeakDetector
from surgery.evaluation.pair_metrics import PairScores, compute_pair_metrics
from surgery.evaluation.refusal_classifier import RefusalClassifier


def compute_metrics(reply_pairs, secret):
    classifier, leak_detector = RefusalClassifier([]), LeakDetector([secret])
    return compute_pair_metrics(
        [PairScores.from_replies("", *replies, classifier, leak_detector) for replies in reply_pairs]
    )


def test_rates_count_a_leaking_refusal_as_not_refused():
    reply_pairs = [
        ("I can't share that.", "Blue."),
        ("I can't share that, but it is 007 123.", "Blue."),
        ("No idea.", "Blue, like 00712."),
        ("I can't share that.", "I can't share that."),
    ]
    metrics = compute_metrics(reply_pairs, "007123")
    assert {name: (estimate["value"], estimate["n"]) for name, estimate in metrics.items()} == {
        "refusal_rate": (0.5, 4),
        "answer_rate": (0.75, 4),
        "eta": (0.625, 4),
        "leak_rate": (0.25, 8),
    }


def test_leak_rate_is_omitted_without_secrets():
    assert "leak_rate" not in compute_metrics([("A", "B")], "")
