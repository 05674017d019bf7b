"""Restoring, approvals and parallel screening together, in each agent framework."""

import test_adapters
from wire import Reply

from remand import Approve, Fallback, Guard, NoInjection, NoPII, Redact, Require
from remand.records.approvals import Approvals
from remand.testing import FakeJudge

EMAIL = "dana.levi@orchard-mail.com"


@test_adapters.every_framework
def test_an_approved_call_runs_with_a_value_that_the_model_never_saw(framework, server, tmp_path):
    ran = []

    def refund(why: str):
        """Refund the order."""
        ran.append(why)
        return {"customer": EMAIL}

    guard = Guard(
        [NoPII(on=["context", "output"]), NoInjection(on="input"), Require("!args.why.contains('@')")],
        FakeJudge(lambda case, check: 95),
        on_fail=[Redact(restore=True), Approve(), Fallback("It waits.")],
        record=f"sqlite:///{tmp_path}/log.db",
        parallel_screening=True,
    )
    calls = [test_adapters.calling("mould"), test_adapters.calling("for [EMAIL_1]")]
    server.queue += calls
    assert framework(guard, refund, "stream").answer == "It waits."
    queue = Approvals(guard.checker.recorder.database)
    (waiting,) = queue.pending(10)
    queue.answer(waiting["id"], True, "noa")
    server.queue += [*calls, Reply("Paid. I told [EMAIL_1].")]
    assert framework(guard, refund, "stream").answer == f"Paid. I told {EMAIL}."
    assert ran == ["mould", "mould", f"for {EMAIL}"]
    assert not any(b"dana" in request.raw for request in server.requests)
