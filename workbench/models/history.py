"""Indexes and usage totals that are derived from Pi's history files."""

from django.db import models

from workbench.models.projects import Project
from workbench.models.sessions import Session


class HistoryIndex(models.Model):
    """The indexing state of a history file. It and the entries can be rebuilt from the file."""

    session = models.OneToOneField(Session, models.CASCADE, primary_key=True, related_name="index")
    inode = models.CharField(max_length=40, blank=True)
    size = models.BigIntegerField(default=0)
    last_seq = models.IntegerField(default=0)
    leaf = models.CharField(max_length=100, blank=True)
    unreadable_lines = models.IntegerField(default=0)
    # The rowid prefix of the session's rows in the search index.
    number = models.IntegerField(default=0, db_index=True)
    # The `turn` of an entry that follows the leaf.
    turn = models.IntegerField(default=0)
    # Usage before this timestamp is counted in the session that this one was forked from.
    forked_at = models.CharField(max_length=40, blank=True)
    tokens = models.BigIntegerField(default=0)
    cost = models.FloatField(default=0)
    # The part of `tokens` whose price is unknown, and which `cost` therefore omits.
    unpriced_tokens = models.BigIntegerField(default=0)
    # Whether the latest reply's model has a price of zero. A compaction does not record that.
    is_model_free = models.BooleanField(default=False)


class Entry(models.Model):
    """The byte range and tree position of one entry in a history file."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="entries", db_index=False)
    seq = models.IntegerField()
    uid = models.CharField(max_length=100)
    parent = models.CharField(max_length=100, blank=True)
    # A message's role, or any other entry's type.
    role = models.CharField(max_length=40)
    offset = models.BigIntegerField()
    length = models.IntegerField()
    # Whether it is on the active branch: the path from the root to the newest entry.
    on_path = models.BooleanField(default=True)
    # The seq of its nearest user message ancestor. User messages that share it are siblings.
    turn = models.IntegerField(default=0)
    # For a reply, the context size in tokens.
    context = models.IntegerField(default=0)

    class Meta:
        indexes = [
            models.Index(fields=["session", "turn"], condition=models.Q(role="user"), name="turns")
        ]
        constraints = [models.UniqueConstraint(fields=["session", "seq"], name="entry_order")]


class Usage(models.Model):
    """The token usage and cost of one model request. It survives the session's deletion."""

    # The first session in which the request was indexed.
    session = models.ForeignKey(Session, models.SET_NULL, null=True, related_name="usage")
    project = models.ForeignKey(Project, models.CASCADE, related_name="usage")
    # Identifies the request in every copy of its history. Null in a daily total of version 0.1.
    fingerprint = models.CharField(max_length=32, null=True, unique=True)  # noqa: DJ001
    # Whether another session's history has the request too.
    is_shared = models.BooleanField(default=False)
    # The request's time, rounded down to a quarter hour, which lies in one day in any time zone.
    interval_start = models.DateTimeField(db_index=True)
    model = models.CharField(max_length=400)
    unpriced_tokens = models.BigIntegerField(default=0)
    tokens = models.BigIntegerField(default=0)
    cost = models.FloatField(default=0)
