"""The two kinds of transcript that the races with rclone use."""

import time
from dataclasses import dataclass
from pathlib import Path

from bench.transcripts import OlderSession, Session
from tests.support.machine import Machine
from tests.support.workload import Conversation, OlderConversation, populate


@dataclass(frozen=True, slots=True)
class Workload:
    label: str
    """Ends the description of a row's work."""
    conversation: type[Conversation]
    session: type[Session]
    session_bytes: int
    """On average. The last step of each session runs over."""
    spread: float
    """Of the sessions' sizes, as ``populate`` takes it."""
    usual_sessions: int
    sessions_in_500_mb: int
    turns_in_20_mb: int

    def write(self, machine: Machine, sessions: int, config_dir: Path) -> None:
        """Write yesterday's sessions into ``config_dir``, and give the machine their projects."""
        for session in populate(
            config_dir,
            sessions,
            self.session_bytes,
            str(machine.home / "src"),
            kind=self.conversation,
            spread=self.spread,
            start=time.time() - 86_400,
        ):
            Path(session.cwd).mkdir(parents=True, exist_ok=True)


CURRENT = Workload(
    "",
    Conversation,
    Session,
    session_bytes=490_000,
    spread=0,
    usual_sessions=200,
    sessions_in_500_mb=990,
    turns_in_20_mb=100,
)
OLDER = Workload(
    ", older CLI",
    OlderConversation,
    OlderSession,
    session_bytes=1_250_000,
    spread=1,
    usual_sessions=126,
    sessions_in_500_mb=388,
    turns_in_20_mb=57,
)
