from workbench.models.changes import Change, Checkpoint
from workbench.models.history import Entry, HistoryIndex, Usage
from workbench.models.profiles import Profile
from workbench.models.projects import McpSecretGrant, Mode, Preferences, Project, ProjectFolder
from workbench.models.requests import Approval, Dialog, Rule
from workbench.models.sessions import (
    Attachment,
    Prompt,
    Run,
    Session,
    Status,
    Thinking,
    get_sessions_directory,
)

__all__ = [
    "Approval",
    "Attachment",
    "Change",
    "Checkpoint",
    "Dialog",
    "Entry",
    "HistoryIndex",
    "McpSecretGrant",
    "Mode",
    "Preferences",
    "Profile",
    "Project",
    "ProjectFolder",
    "Prompt",
    "Rule",
    "Run",
    "Session",
    "Status",
    "Thinking",
    "Usage",
    "get_sessions_directory",
]
