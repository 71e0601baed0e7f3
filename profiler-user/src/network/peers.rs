//! Which local user is at the other end of a loopback connection. TCP carries no credentials, but the kernel lists the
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
    let is_wanted = inode != "0" && is_address(local, client)? && is_address(remote, server)?;
    is_wanted.then(|| uid.parse().ok())?
}

/// The kernel prints an address as 32-bit words in the machine's byte order, and then the port, all in hexadecimal.
fn is_address(field: &str, wanted: SocketAddr) -> Option<bool> {
    let (words, port) = field.split_once(':')?;
    let printed = hex::decode(words).ok()?;
    let words = printed
        .as_chunks()
        .0
        .iter()
        .map(|&word| u32::from_be_bytes(word));
    let bytes: Vec<u8> = words.flat_map(u32::to_ne_bytes).collect();
    let address = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(four) => IpAddr::from(four),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(
        address.to_canonical() == wanted.ip().to_canonical()
            && u16::from_str_radix(port, 16) == Ok(wanted.port()),
    )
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
