//! Asks the kernel for an interface's pause frames, which sysfs does not show. It takes no privilege.
//!
//! These are the standard statistics of `ethtool --include-statistics -a`, from Linux 5.10 on. A driver's
//! own statistics run to thousands, under names that differ.

use netlink_sys::{Socket, SocketAddr, protocols::NETLINK_GENERIC};

// From linux/netlink.h, linux/genetlink.h and linux/ethtool_netlink.h.
const REQUEST: u16 = 1;
const DO_NOT_WAIT: i32 = 0x40;
const HEADERS: usize = 20;
const NESTED: u16 = 1 << 15;
const CONTROLLER: u16 = 0x10;
const GET_FAMILY: u8 = 3;
const FAMILY_ID: u16 = 1;
const FAMILY_NAME: u16 = 2;
const GET_PAUSE: u8 = 21;
const TARGET: u16 = 1;
const TARGET_NAME: u16 = 2;
const TARGET_FLAGS: u16 = 3;
const WITH_STATISTICS: u32 = 1 << 2;
const PAUSE_STATISTICS: u16 = 5;
const FRAMES_SENT: u16 = 2;
const FRAMES_RECEIVED: u16 = 3;

/// Those sent and those received. `None` where the kernel or the driver does not count them.
pub fn pause_frames(interface: &str) -> Option<(Option<u64>, Option<u64>)> {
    frames_in(&ask_about(interface, GET_PAUSE, WITH_STATISTICS)?)
}

fn frames_in(answer: &[u8]) -> Option<(Option<u64>, Option<u64>)> {
    let statistics = find(answer, PAUSE_STATISTICS)?;
    let count = |kind| Some(u64::from_ne_bytes(*find(statistics, kind)?.first_chunk()?));
    Some((count(FRAMES_SENT), count(FRAMES_RECEIVED)))
}

fn ask_about(interface: &str, command: u8, flags: u32) -> Option<Vec<u8>> {
    let socket = Socket::new(NETLINK_GENERIC).ok()?;
    let family = ask(&socket, CONTROLLER, GET_FAMILY, &attribute(FAMILY_NAME, b"ethtool\0"))?;
    let family = u16::from_ne_bytes(*find(&family, FAMILY_ID)?.first_chunk()?);
    let name = attribute(TARGET_NAME, format!("{interface}\0").as_bytes());
    let target = [name, attribute(TARGET_FLAGS, &flags.to_ne_bytes())].concat();
    ask(&socket, family, command, &attribute(TARGET | NESTED, &target))
}

/// The attributes of the answer, unless it is an error.
fn ask(socket: &Socket, family: u16, command: u8, attributes: &[u8]) -> Option<Vec<u8>> {
    let length = ((HEADERS + attributes.len()) as u32).to_ne_bytes();
    let (family, flags) = (family.to_ne_bytes(), REQUEST.to_ne_bytes());
    let request = [&length[..], &family, &flags, &[0; 8], &[command, 1, 0, 0], attributes].concat();
    socket.send_to(&request, &SocketAddr::new(0, 0), 0).ok()?;
    // The kernel has answered by the time that the request is sent.
    let mut answer = Vec::with_capacity(4096);
    socket.recv(&mut answer, DO_NOT_WAIT).ok()?;
    (answer.get(4..6)? == family).then_some(answer.get(HEADERS..)?.to_vec())
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(value.len() as u16 + 4).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn find(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let [a, b, c, d] = *attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = attributes.get(4..length)?;
        if u16::from_ne_bytes([c, d]) & !NESTED == wanted {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_understands_the_question_and_says_that_loopback_has_no_pause_frames() {
        const GET_LINK_STATE: u8 = 6;
        let answer = ask_about("lo", GET_LINK_STATE, WITH_STATISTICS).unwrap();
        assert_eq!(find(find(&answer, TARGET).unwrap(), TARGET_NAME), Some(&b"lo\0"[..]));
        assert_eq!(pause_frames("lo"), None);
    }

    #[test]
    fn frames_are_found_past_padding_and_a_damaged_answer_gives_none() {
        let statistics = [attribute(1, &[]), attribute(FRAMES_RECEIVED, &7_u64.to_ne_bytes())].concat();
        let answer = [attribute(2, &[1]), attribute(PAUSE_STATISTICS | NESTED, &statistics)].concat();
        assert_eq!(frames_in(&answer), Some((None, Some(7))));
        assert_eq!(frames_in(&answer[..answer.len() - 1]), None);
        assert_eq!(frames_in(&[0; 16]), None);
    }
}
