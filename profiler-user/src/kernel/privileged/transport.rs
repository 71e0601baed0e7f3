//! Sending messages with descriptors over a Unix socket. A message is a 32-bit length, followed by
//! that many bytes of MessagePack.

use rustix::{
    io::{Errno, retry_on_intr},
    net::{
        self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
        SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    },
};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
};

/// One message must be able to carry all the maps of a BPF object.
const MAX_DESCRIPTORS: usize = 32;
/// This bounds the memory that a message can make the helper allocate.
const MAX_BYTES: usize = 64 << 20;

pub fn send(
    mut socket: &UnixStream,
    message: &impl Serialize,
    descriptors: &[BorrowedFd],
) -> io::Result<()> {
    let body = rmp_serde::to_vec(message).map_err(io::Error::other)?;
    let bytes = [&(body.len() as u32).to_ne_bytes()[..], &body].concat();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(Errno::TOOMANYREFS.into());
    }
    let sent = retry_on_intr(|| {
        net::sendmsg(
            socket,
            &[IoSlice::new(&bytes)],
            &mut control,
            SendFlags::NOSIGNAL,
        )
    })?;
    // The descriptors went with the first bytes. A long message needs more writes.
    socket.write_all(&bytes[sent..])
}

pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut length = [0; 4];
    let head = retry_on_intr(|| {
        net::recvmsg(
            socket,
            &mut [IoSliceMut::new(&mut length)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
    })?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            descriptors.extend(received);
        }
    }
    socket.read_exact(&mut length[head.bytes..])?;
    let mut body = vec![0; (u32::from_ne_bytes(length) as usize).min(MAX_BYTES)];
    socket.read_exact(&mut body)?;
    // The kernel drops the descriptors that do not fit under the limit on open files.
    if head.flags.contains(ReturnFlags::CTRUNC) {
        return Err(Errno::MFILE.into());
    }
    let message = rmp_serde::from_slice(&body).map_err(io::Error::other)?;
    Ok((message, descriptors))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::fd::AsFd;

    #[test]
    fn a_message_larger_than_the_socket_arrives_whole_with_its_descriptor() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let (mut reader, writer) = io::pipe().unwrap();
        let long: Vec<u32> = (0..500_000).collect();
        let (received, mut descriptors) = std::thread::scope(|scope| {
            scope.spawn(|| send(&ours, &long, &[writer.as_fd()]).unwrap());
            receive::<Vec<u32>>(&theirs).unwrap()
        });
        std::fs::File::from(descriptors.remove(0))
            .write_all(b"x")
            .unwrap();
        let mut byte = [0];
        reader.read_exact(&mut byte).unwrap();
        assert_eq!((received, &byte), (long, b"x"));
    }
}
