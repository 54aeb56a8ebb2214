"""Schedules. A `name` is NAME, or for an administrator also USER/NAME."""

from typing import Annotated

from fastapi import Request

from jobcube.server.replies import Routes
from jobcube.server.routes.common import Server, User, slowly
from jobcube.server.routes.forms import UPLOAD, ScheduleForm, json_object, received
from jobcube.server.schedules import ScheduleReport, Schedules

route = Routes("schedules")


@route("GET", "/schedules")
def list_schedules(server: Server, caller: User) -> list[ScheduleReport]:
    return Schedules(server.store()).reports(caller)


@route("POST", "/schedules", 201)
async def add_schedule(
    request: Request, server: Server, caller: User, form: Annotated[ScheduleForm, UPLOAD]
) -> ScheduleReport:
    """Store a pipeline that has a `schedule`, with its files. It replaces yours of the same name."""
    config = server.terms.config_for(caller, form.backend)

    def add() -> ScheduleReport:
        params = json_object(form.params, "params")
        with received(form, server) as upload:
            server.terms.rehearse(config, caller.user, upload.load(server.config, params), params)
            schedules = Schedules(server.store())
            return schedules.add(caller, upload, server.config, params, name=form.name, backend=form.backend)

    return await slowly(request, add)


@route("POST", "/schedules/{name:path}/pause")
def pause_schedule(server: Server, caller: User, name: str) -> ScheduleReport:
    return Schedules(server.store()).set_paused(caller, name, True)


@route("POST", "/schedules/{name:path}/resume")
def resume_schedule(server: Server, caller: User, name: str) -> ScheduleReport:
    """From the next tick on."""
    return Schedules(server.store()).set_paused(caller, name, False)


@route("DELETE", "/schedules/{name:path}")
def remove_schedule(server: Server, caller: User, name: str) -> ScheduleReport:
    return Schedules(server.store()).remove(caller, name)
