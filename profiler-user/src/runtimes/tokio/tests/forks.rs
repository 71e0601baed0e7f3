//! Checks which branch of a fork a walk follows, on shapes that are made by hand.

use crate::{
    runtimes::{
        Image, Memory,
        tokio::{
            shape::{Coroutine, Part, Shape, ShapeId, Shapes, State},
            types::Tag,
            walk::{Progress, walk},
        },
    },
    symbolize::dwarf::DwarfFrame,
};
use lineheat_model::event::TaskWait;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq)]
enum Author {
    User,
    Library,
}

/// In this memory every coroutine is in state 0, and no branch of a `select!` is disabled.
struct Zeros;

impl Memory for Zeros {
    fn read(&self, _address: u64, buffer: &mut [u8]) -> Option<()> {
        buffer.fill(0);
        Some(())
    }
}

fn add(shapes: &mut Shapes, shape: Shape) -> Part {
    let id: ShapeId = shapes.all.len();
    shapes.all.push(shape);
    Part {
        offset: 0,
        shape: id,
    }
}

fn add_function(shapes: &mut Shapes, name: &str, author: Author, awaitee: Part) -> Part {
    let frame = Arc::new(DwarfFrame::named(name));
    let suspended = State::Suspended {
        frame: Arc::clone(&frame),
        awaitee: Some(awaitee),
    };
    let coroutine = Coroutine {
        tag: Tag { offset: 0, size: 1 },
        start: frame,
        states: [(0, suspended)].into_iter().collect(),
        reason: None,
        is_third_party: author == Author::Library,
    };
    add(shapes, Shape::Coroutine(coroutine))
}

fn add_leaf(shapes: &mut Shapes, reason: TaskWait) -> Part {
    let pointer = None;
    add(shapes, Shape::Leaf { reason, pointer })
}

/// Describes the wait of a server that selects between a signal to shut down and a route's handler.
fn wait_of_server(server: Author, handler: Author) -> String {
    let mut shapes = Shapes {
        all: Vec::new(),
        by_vtable: Default::default(),
    };
    let channel = add_leaf(&mut shapes, TaskWait::Channel);
    let shutdown = add_function(&mut shapes, "shutdown", Author::Library, channel);
    let lock = add_leaf(&mut shapes, TaskWait::Lock);
    let handler = add_function(&mut shapes, "handler", handler, lock);
    let route = add_function(&mut shapes, "route", Author::Library, handler);
    let select = Shape::Select {
        mask_pointer: 0,
        mask_size: 1,
        tuple_pointers: vec![0],
        branches: vec![shutdown, route],
    };
    let select = add(&mut shapes, select);
    let serve = add_function(&mut shapes, "serve", server, select);
    let main = add_function(&mut shapes, "main", Author::User, serve);

    let image = Image {
        memory: &Zeros,
        bias: 0,
    };
    let Some(Progress::Pending(wait)) = walk(&shapes, &image, main.shape, 0) else {
        panic!("the server is not waiting");
    };
    let mut names = Vec::new();
    for frame in wait.frames.iter().rev() {
        names.push(frame.function.as_ref().unwrap().text.to_string());
    }
    format!("{}: {:?}", names.join(" > "), wait.reason)
}

#[test]
fn a_fork_in_a_library_is_followed_into_the_users_code() {
    assert_eq!(
        wait_of_server(Author::Library, Author::User),
        "main > serve > route > handler: Lock"
    );
}

#[test]
fn any_other_fork_ends_the_stack() {
    let expected = "main > serve: Select";
    assert_eq!(wait_of_server(Author::User, Author::User), expected);
    assert_eq!(wait_of_server(Author::Library, Author::Library), expected);
}
