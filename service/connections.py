"""Closing the connections of clients that have stopped sending or reading."""

import asyncio

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

_CHECKS = 4  # in the time that it takes to count as stalled


def impatient_protocol(seconds: float) -> type[H11Protocol]:
    """uvicorn itself times out only a connection that is idle after a reply.

    A request's headers must all come within `seconds`. Its body and its reply may take any time,
    but must not stand still for that long.
    """

    class Impatient(H11Protocol):
        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._stalls, self._unsent = 0, 0
            self._timer = self.loop.call_later(seconds / _CHECKS, self._check)

        def connection_lost(self, exc: Exception | None) -> None:
            self._timer.cancel()
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            if self.conn.their_state is not h11.IDLE:
                self._stalls = 0

        def resume_writing(self) -> None:
            self._stalls = 0
            super().resume_writing()

        def on_response_complete(self) -> None:
            self._stalls = 0
            super().on_response_complete()

        def _check(self) -> None:
            unsent, before = self.transport.get_write_buffer_size(), self._unsent
            is_ours = self.flow.read_paused or self.conn.they_are_waiting_for_100_continue
            is_owing = self.conn.their_state in (h11.IDLE, h11.SEND_BODY) and not is_ours
            is_stalled = unsent >= before if unsent else is_owing
            self._stalls, self._unsent = (self._stalls + 1) * is_stalled, unsent
            if self._stalls > _CHECKS:
                self.transport.abort()
            else:
                self._timer = self.loop.call_later(seconds / _CHECKS, self._check)

    return Impatient
