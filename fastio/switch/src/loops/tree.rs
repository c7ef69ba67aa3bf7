// SPDX-License-Identifier: MIT
//! Which ports to block. Domains, and the networks outside that join ports, are the nodes of a
//! graph whose edges are the ports. We keep a spanning tree of it, by Kruskal's algorithm.

use std::collections::BTreeMap;

use pvio_core::{Domain, PortId};

/// One port in one domain: the smallest unit that can be blocked.
pub type Endpoint = (PortId, Domain);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Node {
    Inside(Domain),
    /// Whatever is attached to that endpoint.
    Outside(Endpoint),
}

/// The graph's connected components, as a union-find. Each node points toward the least of its set.
#[derive(Default)]
struct Components(BTreeMap<Node, Node>);

impl Components {
    fn root(&mut self, mut node: Node) -> Node {
        while let Some(&parent) = self.0.get(&node) {
            let next = self.0.get(&parent).copied().unwrap_or(parent);
            self.0.insert(node, next);
            node = next;
        }
        node
    }

    /// Connects two nodes. Returns false if they were connected already.
    fn join(&mut self, one: Node, other: Node) -> bool {
        let (one, other) = (self.root(one), self.root(other));
        if one != other {
            self.0.insert(one.max(other), one.min(other));
        }
        one != other
    }
}

/// Each of `paths` says that a frame sent out of one endpoint comes back in at another, or at the
/// same. Returns the endpoints to block, each with a port that it is joined to outside. Where there
/// is a choice, the port with the greatest `precedence` is blocked.
pub fn break_loops<Key: Ord>(
    paths: impl IntoIterator<Item = (Endpoint, Endpoint)>,
    precedence: impl Fn(PortId) -> Key,
) -> BTreeMap<Endpoint, PortId> {
    let (mut components, mut neighbours) = (Components::default(), BTreeMap::new());
    let mut blocked = BTreeMap::new();
    for (out, back) in paths {
        if out == back {
            blocked.insert(out, out.0);
        } else {
            components.join(Node::Outside(out), Node::Outside(back));
            neighbours.entry(out).or_insert(back.0);
            neighbours.entry(back).or_insert(out.0);
        }
    }
    let mut endpoints = Vec::from_iter(neighbours);
    endpoints.sort_by_cached_key(|&((port, _), _)| precedence(port));
    for (endpoint @ (_, domain), neighbour) in endpoints {
        if !blocked.contains_key(&endpoint)
            && !components.join(Node::Inside(domain), Node::Outside(endpoint))
        {
            blocked.insert(endpoint, neighbour);
        }
    }
    blocked
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Endpoints are a port and a VLAN. Higher ports are blocked first.
    fn blocked(paths: &[[(usize, u16); 2]]) -> Vec<(usize, u16)> {
        let endpoint = |(port, vlan)| (PortId::new(port).unwrap(), Domain(vlan));
        let paths = paths.iter().map(|&[out, back]| (endpoint(out), endpoint(back)));
        break_loops(paths, |port| port)
            .keys()
            .map(|(port, domain)| (port.index(), domain.0))
            .collect()
    }

    #[test]
    fn all_but_one_port_of_a_shared_network_are_blocked_in_that_vlan_alone() {
        assert_eq!(blocked(&[[(2, 10), (1, 10)], [(1, 10), (2, 10)]]), [(2, 10)]);
        assert_eq!(blocked(&[[(3, 0), (2, 0)], [(2, 0), (1, 0)]]), [(2, 0), (3, 0)]);
        assert_eq!(blocked(&[[(1, 0), (2, 0)], [(3, 0), (4, 0)]]), [(2, 0), (4, 0)]);
    }

    #[test]
    fn a_bridge_between_two_vlans_is_no_loop_and_a_second_one_is() {
        let (first, second) = ([(1, 10), (2, 20)], [(3, 20), (3, 10)]);
        assert_eq!(blocked(&[first, [(4, 20), (5, 30)]]), []);
        assert_eq!(blocked(&[first, second]), [(3, 20)]);
    }

    #[test]
    fn a_port_that_sends_frames_back_is_blocked_in_place_of_its_neighbour() {
        assert_eq!(blocked(&[[(1, 0), (2, 0)], [(1, 0), (1, 0)]]), [(1, 0)]);
    }
}
