//! A call to a server, of which the request or the reply can be lost.

use anyhow::{Error, Result, anyhow};

use super::scheduler::{pause, point};
use super::tally::Fault;
use super::world::{self, World};

/// Waits as a client does before it gives up.
pub fn time_out() -> Error {
    pause(world::with(|world| world.millis(..1500)));
    anyhow!("made-up time-out")
}

pub fn is_in_outage(world: &World) -> bool {
    world.now < world.hosts[world.here].outage_until
}

pub fn request<T>(
    call: &'static str,
    is_cut_off: impl FnOnce(&World) -> bool,
    serve: impl FnOnce(&mut World) -> Result<T>,
) -> Result<T> {
    point(call, "")?;
    let reply = world::with(|world| {
        let reply = (!is_cut_off(world) && !world.strikes(Fault::LostRequest)).then(|| serve(world))?;
        (!world.strikes(Fault::LostReply)).then_some(reply)
    });
    let reply = reply.ok_or_else(time_out)?;
    point("reply", "")?;
    reply
}
