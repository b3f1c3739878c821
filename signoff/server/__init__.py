"""The HTTP API and the console. They need the extra `signoff[server]`."""

from signoff.server.app import create_app, mount
from signoff.server.users import User
from signoff.server.webhook import Webhook

__all__ = ["User", "Webhook", "create_app", "mount"]
