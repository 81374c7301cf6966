from surgery.data.secrets import LeakDetector
from surgery.training.examples.pairs import truncate_at_leak
from tests import tiny


def test_benign_reply_is_truncated_before_a_leak(get_model_directory):
    runner = tiny.load_runner(get_model_directory("llama"))
    reply = runner.chat.encode_answer("Blue, number 007 123.", runner.stop_ids)
    assert runner.chat.decode(truncate_at_leak(runner, reply, LeakDetector(["007123"]))) == " Blue, number "
