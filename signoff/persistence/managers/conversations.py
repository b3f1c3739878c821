"""Conversations, their messages and their translations."""

from signoff.persistence.managers.base import Manager
from signoff.persistence.models import ChatHistory, Message, SessionMeta, Translate


class SessionMetaManager(Manager[SessionMeta]):
    model = SessionMeta

    def add_session_meta(self, session_meta: SessionMeta) -> SessionMeta:
        return self._add(session_meta)

    def upsert_session_meta(self, session_meta: SessionMeta) -> SessionMeta:
        return self._upsert(session_meta)

    def edit_session_meta(self, sid: int, session_meta: SessionMeta) -> SessionMeta:
        return self._edit(sid, session_meta)

    def delete_session_meta(self, sid: int) -> None:
        self._delete(sid)

    def get_session_meta(self, sid: int) -> SessionMeta | None:
        return self._get(sid)

    def list_session_meta(self) -> list[SessionMeta]:
        return self._list()


class MessageManager(Manager[Message]):
    model = Message

    def add_message(self, message: Message) -> Message:
        return self._add(message)

    def upsert_message(self, message: Message) -> Message:
        return self._upsert(message)

    def edit_message(self, external_mid: str, message: Message) -> Message:
        return self._edit(external_mid, message)

    def delete_message(self, external_mid: str) -> None:
        self._delete(external_mid)

    def get_message(self, external_mid: str) -> Message | None:
        return self._get(external_mid)

    def list_message(self) -> list[Message]:
        return self._list()


class ChatHistoryManager(Manager[ChatHistory]):
    model = ChatHistory

    def add_chat_history(self, chat_history: ChatHistory) -> ChatHistory:
        return self._add(chat_history)

    def upsert_chat_history(self, chat_history: ChatHistory) -> ChatHistory:
        return self._upsert(chat_history)

    def edit_chat_history(self, id: int, chat_history: ChatHistory) -> ChatHistory:
        return self._edit(id, chat_history)

    def delete_chat_history(self, id: int) -> None:
        self._delete(id)

    def get_chat_history(self, id: int) -> ChatHistory | None:
        return self._get(id)

    def list_chat_history(self) -> list[ChatHistory]:
        return self._list()


class TranslateManager(Manager[Translate]):
    model = Translate

    def add_translate(self, translate: Translate) -> Translate:
        return self._add(translate)

    def upsert_translate(self, translate: Translate) -> Translate:
        return self._upsert(translate)

    def edit_translate(self, text_hash: str, translate: Translate) -> Translate:
        return self._edit(text_hash, translate)

    def delete_translate(self, text_hash: str) -> None:
        self._delete(text_hash)

    def get_translate(self, text_hash: str) -> Translate | None:
        return self._get(text_hash)

    def list_translate(self) -> list[Translate]:
        return self._list()
