//! Finding the local user at the other end of a loopback connection. TCP carries no credentials, but the kernel lists the
//! owner of every socket in `/proc/net`.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    net::{IpAddr, SocketAddr},
};

/// The user who owns the socket that connects from `client` to `server`, if that socket is on this machine.
pub fn owner(client: SocketAddr, server: SocketAddr) -> Option<u32> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"]
        .into_iter()
        .flat_map(File::open);
    let mut rows = tables.flat_map(|table| BufReader::new(table).lines().map_while(Result::ok));
    rows.find_map(|row| owner_in_row(&row, client, server))
}

fn owner_in_row(row: &str, client: SocketAddr, server: SocketAddr) -> Option<u32> {
    let fields: Vec<&str> = row.split_whitespace().collect();
    let [_, local, remote, _, _, _, _, uid, _, inode, ..] = fields[..] else {
        return None;
    };
    // A socket that its process has closed has no inode, and the kernel then lists root as its owner.
    if inode == "0"
        || parse_address(local)? != canonical(client)
        || parse_address(remote)? != canonical(server)
    {
        return None;
    }
    uid.parse().ok()
}

/// Turns an IPv4 address that is mapped into IPv6 back into IPv4, so that both spellings compare equal.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// The kernel prints an address as 32-bit words in the machine's byte order, and then the port, all in hexadecimal.
fn parse_address(field: &str) -> Option<SocketAddr> {
    let (address, port) = field.split_once(':')?;
    let printed = hex::decode(address).ok()?;
    let (words, _) = printed.as_chunks();
    let mut bytes = Vec::new();
    for &word in words {
        bytes.extend(u32::from_be_bytes(word).to_ne_bytes());
    }
    let address = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(ipv4) => IpAddr::from(ipv4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    let port = u16::from_str_radix(port, 16).ok()?;
    Some(canonical(SocketAddr::new(address, port)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_open_socket_with_both_addresses_has_an_owner() {
        let client = "127.0.0.1:50000".parse().unwrap();
        let server = "127.0.0.1:4099".parse().unwrap();
        let mapped = "0000000000000000FFFF00000100007F";
        for (local, remote, inode, expected) in [
            ("0100007F:C350", "0100007F:1003", 77, Some(1000)),
            (
                &format!("{mapped}:C350"),
                &format!("{mapped}:1003"),
                77,
                Some(1000),
            ),
            ("0100007F:1003", "0100007F:C350", 77, None),
            ("0200007F:C350", "0100007F:1003", 77, None),
            ("0100007F:C350", "0100007F:1003", 0, None),
        ] {
            let row = format!(
                " 3: {local} {remote} 01 00000000:00000000 00:00000000 00000000  1000  0 {inode} 1"
            );
            assert_eq!(super::owner_in_row(&row, client, server), expected, "{row}");
        }
    }
}
