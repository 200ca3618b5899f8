"""The store of feedback on runs."""

from collections.abc import Collection

from zupflow.adapters.sql import outbox
from zupflow.adapters.sql.agents import results
from zupflow.adapters.sql.chat.chat_tables import decode_message
from zupflow.adapters.sql.chat.contact_aliases import resolve_contact_id
from zupflow.adapters.sql.chat.inbox import claim_key
from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
    write,
)
from zupflow.adapters.sql.engine.records import (
    IN_SCOPE,
    hint_workspace_index,
    paginate_bounded,
    with_workspaces,
)
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.runs import run_steps
from zupflow.adapters.sql.runs.feedback_rows import FEEDBACK, erase_feedback, list_run_feedback
from zupflow.core.chat.channels import Reaction
from zupflow.core.errors import Conflict, NotFound
from zupflow.core.feedback import (
    Feedback,
    FeedbackId,
    FeedbackQuery,
    FeedbackSource,
    NewFeedback,
    Rating,
    VisitorFeedback,
)
from zupflow.core.ids import RunId
from zupflow.core.records import Page, PageQuery
from zupflow.core.runs.records import Run
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller


class SqlFeedbackStore(SqlStore):
    @audited_write("feedback.saved", target=AuditTarget.RESULT, load_result=FEEDBACK.get)
    def save_feedback(
        self, tx: Transaction, caller: Caller, run_id: RunId, new: NewFeedback
    ) -> Feedback:
        run = run_steps.get_snapshot(tx, caller.scope, run_id, lock=True).run
        if run.is_replay:
            raise Conflict(f"The run {run_id!r} is a replay. Only live runs take feedback.")
        if caller.is_member and not new.user:
            return save_rating(tx, caller.scope, run, new, caller.actor, "member")
        return save_rating(tx, caller.scope, run, new, new.user or run.user, "api")

    @long_read
    def list_run_feedback(
        self, tx: Transaction, scope: Scope, run_id: RunId, query: PageQuery
    ) -> Page[Feedback]:
        run_steps.get_snapshot(tx, scope, run_id)
        return list_run_feedback(tx, scope, run_id, query)

    @long_read
    def list_feedback(self, tx: Transaction, scope: Scope, query: FeedbackQuery) -> Page[Feedback]:
        return paginate_bounded(
            tx,
            hint_workspace_index(tx, "feedback", scope),
            with_workspaces(scope),
            query,
            lambda row: FEEDBACK.decode(row[0]),
            rating=query.rating,
            agent_id=query.agent_id,
            agent_version=query.agent_version,
        )

    @read
    def get_feedback(self, tx: Transaction, scope: Scope, feedback_id: FeedbackId) -> Feedback:
        return FEEDBACK.get(tx, scope, feedback_id)

    @audited_write("feedback.deleted", target="feedback_id")
    def delete_feedback(self, tx: Transaction, caller: Caller, feedback_id: FeedbackId) -> None:
        withdraw_rating(tx, caller.scope, FEEDBACK.get(tx, caller.scope, feedback_id, lock=True))

    @write
    def save_reaction(
        self, tx: Transaction, scope: Scope, connection_id: str, reaction: Reaction
    ) -> None:
        run_id = tx.fetch_value(
            f"SELECT run_id FROM answer_posts WHERE {IN_SCOPE} "
            "AND connection_id = ? AND chat_id = ? AND post_id = ?",
            (*scope.row, connection_id, reaction.chat_id, reaction.message_id),
        )
        if not (run_id and claim_key(tx, scope, connection_id, reaction.key)):
            return
        run = run_steps.get_snapshot(tx, scope, run_id, lock=True).run
        if run.user != resolve_contact_id(tx, scope, connection_id, reaction.author.id):
            return
        if not reaction.removed:
            save_rating(tx, scope, run, NewFeedback(reaction.rating), run.user, "chat")
        elif (
            stored := find_rating(tx, scope, run.id, run.user)
        ) and stored.rating == reaction.rating:
            withdraw_rating(tx, scope, stored)

    @read
    def find_ratings(
        self, tx: Transaction, scope: Scope, user: str, run_ids: Collection[str]
    ) -> dict[str, Rating]:
        table = tx.hint_index("feedback", "feedback_of_run")
        rows = tx.fetch_all(
            f"SELECT run_id, rating FROM {table} WHERE {IN_SCOPE} AND user_id = ? "
            f"AND run_id IN ({', '.join('?' * len(run_ids)) or 'NULL'})",
            (*scope.row, user, *run_ids),
        )
        return {row[0]: row[1] for row in rows}

    @write
    def save_visitor_feedback(
        self, tx: Transaction, scope: Scope, conversation_id: str, new: VisitorFeedback
    ) -> None:
        sql = f"SELECT body FROM messages WHERE {IN_SCOPE} AND conversation_id = ? AND id = ?"
        body = tx.fetch_value(sql, (*scope.row, conversation_id, new.message_id))
        message = decode_message(body) if body else None
        if not (message and message.role == "agent" and message.run_id):
            raise NotFound("agent's message", new.message_id)
        run = run_steps.get_snapshot(tx, scope, message.run_id, lock=True).run
        if new.rating:
            save_rating(tx, scope, run, NewFeedback(new.rating, new.comment), run.user, "chat")
        elif stored := find_rating(tx, scope, run.id, run.user):
            withdraw_rating(tx, scope, stored)


def find_rating(tx: Transaction, scope: Scope, run_id: str, user: str | None) -> Feedback | None:
    """Return and lock the rating of `run_id` by `user`, or return None."""
    sql = f"SELECT body FROM feedback WHERE {IN_SCOPE} AND run_id = ? AND user_id = ?"
    body = tx.fetch_value(sql + tx.for_update, (*scope.row, run_id, user or ""))
    return FEEDBACK.decode(body) if body else None


def save_rating(
    tx: Transaction,
    scope: Scope,
    run: Run,
    new: NewFeedback,
    user: str | None,
    source: FeedbackSource,
) -> Feedback:
    """Store and return the rating `new` of `user`. The caller holds the lock on `run`."""
    previous = find_rating(tx, scope, run.id, user)
    comment = (new.comment or "").strip() or None
    if previous and (previous.rating, previous.comment) == (new.rating, comment):
        return previous
    feedback = Feedback(
        id=previous.id if previous else tx.new_id(FeedbackId),
        workspace_id=scope.workspace_id,
        run_id=run.id,
        agent_id=run.agent_id,
        agent_version=run.agent_version,
        rating=new.rating,
        comment=comment,
        user=user,
        source=source,
        created_at=previous.created_at if previous else tx.now_datetime,
        updated_at=tx.now_datetime,
    )
    if previous:
        FEEDBACK.update(tx, scope, feedback)
        results.count_feedback(tx, scope, previous, -1)
    else:
        FEEDBACK.insert(tx, scope, feedback, user_id=user or "")
    results.count_feedback(tx, scope, feedback, 1)
    outbox.enqueue_webhook_event(tx, scope, "feedback.received", feedback.id, feedback)
    return feedback


def withdraw_rating(tx: Transaction, scope: Scope, feedback: Feedback) -> None:
    """Delete `feedback`, and remove it from the results of its version."""
    erase_feedback(tx, scope, "id", [feedback.id])
    results.count_feedback(tx, scope, feedback, -1)
    data = {"id": feedback.id, "run_id": feedback.run_id}
    outbox.enqueue_webhook_event(tx, scope, "feedback.deleted", feedback.run_id, data)
