//! The functions that take the parameters of any type of node, which is the only way to add a conditional one.

use super::{
    ask, links,
    nodes::{add_linked, set},
    parameters,
};
use crate::{
    abi::{In, Out},
    call::exports,
    codes,
    error::{Error, Result, require},
};
use cuferry_core::hal::graphs::{EdgeData, Node, RawExecutable, RawGraph, RawNode};

/// `cudaGraphNodeParams` begins with the type, and has the union of all parameters at this offset.
const UNION: usize = 16;
/// A copy's parameters begin with flags, and have the `cudaMemcpy3DParms` at this offset.
const VOLUME: usize = 16;
/// A reserved word follows the union.
const LAST_WORD: usize = 248;

exports! {
    cudaGraphAddNode(
        out: Out<RawNode>, graph: RawGraph, after: In<RawNode>, data: In<EdgeData>, count: usize, given: Out<u8>,
    ) = |call| {
        let mut node = read(given.given())?;
        add_linked(call, out, graph, &links(after, data, count)?, &mut node)?;
        match node {
            Node::Allocate(made) => given.at(UNION).set(made),
            Node::Conditional(made) => given.at(UNION).set(made),
            _ => Ok(()),
        }
    };
    cudaGraphNodeSetParams(node: RawNode, given: In<u8>) = |call| set(call, None, node, read(given)?);
    cudaGraphExecNodeSetParams(of: RawExecutable, node: RawNode, given: In<u8>) =
        |call| set(call, Some(of), node, read(given)?);
    cudaGraphConditionalHandleCreate(out: Out<u64>, graph: RawGraph, default: u32, flags: u32) = |_| {
        out.required()?.set(ask(|it| it.create_condition(graph, default, flags))?)
    };
}

fn read(given: In<u8>) -> Result<Node> {
    let [kind, reserved @ ..] = given.cast::<[u32; 4]>().get("the parameters")?;
    require!(
        reserved == [0; 3] && given.at(LAST_WORD).optional() == Some(0_u64),
        "the parameters' reserved fields must be zero"
    );
    let word = || given.at::<usize>(UNION).get("the parameters");
    match kind {
        0 => parameters::kernel(given.at(UNION)),
        1 => {
            require!(given.at(UNION).optional() == Some([0_u32; 4]), "a copy node's flags must be zero");
            parameters::volume(given.at(UNION + VOLUME))
        }
        2 => parameters::fill(given.at(UNION)),
        3 => parameters::host(given.at(UNION)),
        4 => {
            let is_moved = given.at(UNION + size_of::<RawGraph>()).optional() != Some(0_u32);
            require!(!is_moved, codes::NOT_SUPPORTED, "cuferry can only clone a child graph, and not move it");
            Ok(Node::Child(given.at(UNION).get("the parameters")?))
        }
        5 => Ok(Node::Empty),
        6 => parameters::wait(word()?),
        7 => parameters::record(word()?),
        8 | 9 => Err(Error::new(codes::NOT_SUPPORTED, "cuferry has no external semaphores")),
        10 => parameters::allocation(given.at(UNION)),
        11 => Ok(Node::Free(word()?)),
        13 => Ok(Node::Conditional(given.at(UNION).get("the parameters")?)),
        _ => Err(Error::invalid(format!("{kind} is no cudaGraphNodeType"))),
    }
}
