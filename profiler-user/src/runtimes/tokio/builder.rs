//! Turns types into [`Shape`]s.

use super::{
    catalog::{Catalog, Die},
    coroutines::FrameMaker,
    reasons,
    shape::{Coroutine, EnumVariant, Part, Shape, ShapeId, Shapes, State},
    types::{Field, MAX_WRAPPERS, Type, TypeKey},
};
use gimli::{AttributeValue, Operation};
use lineheat_model::profile::library;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The traits whose objects are followed.
const POLLED_TRAITS: [&str; 2] = ["::Future", "::Stream"];

/// The vtable of a future or a stream.
struct Vtable {
    address: u64,
    real_type: Die,
}

/// A type whose shape has a number, and has not been built yet.
struct Queued {
    die: Die,
    id: ShapeId,
}

pub struct ShapeBuilder<'c, 'a> {
    catalog: &'c Catalog<'c, 'a>,
    frames: FrameMaker<'c, 'a>,
    all: Vec<Shape>,
    by_key: FxHashMap<Option<TypeKey>, ShapeId>,
    queue: Vec<Queued>,
}

impl<'c, 'a> ShapeBuilder<'c, 'a> {
    pub fn new(catalog: &'c Catalog<'c, 'a>) -> Self {
        Self {
            catalog,
            frames: FrameMaker::new(catalog),
            all: Vec::new(),
            by_key: FxHashMap::default(),
            queue: Vec::new(),
        }
    }

    /// Returns the number that a type's shape will have.
    pub fn shape_of(&mut self, die: Die) -> ShapeId {
        let key = self.catalog.type_key(die);
        if let Some(&id) = self.by_key.get(&key) {
            return id;
        }
        let id = self.reserve(die);
        self.by_key.insert(key, id);
        id
    }

    pub fn part(&mut self, field: Field) -> Part {
        Part {
            offset: field.offset,
            shape: self.shape_of(field.of_type),
        }
    }

    fn reserve(&mut self, die: Die) -> ShapeId {
        let id = self.all.len();
        self.all.push(Shape::Empty);
        self.queue.push(Queued { die, id });
        id
    }

    /// Builds the shapes that have been asked for, and all that they lead to.
    pub fn finish(mut self) -> Shapes {
        let catalog = self.catalog;
        let indexes = catalog.indexes.par_iter();
        let statics = indexes.flat_map_iter(|index| &index.statics);
        let vtables: Vec<_> = statics.filter_map(|&die| vtable(catalog, die)).collect();
        let mut by_vtable = FxHashMap::default();
        for vtable in vtables {
            by_vtable.insert(vtable.address, self.shape_of(vtable.real_type));
        }
        while let Some(queued) = self.queue.pop() {
            if let Some(shape) = self.build(queued.die) {
                self.all[queued.id] = shape;
            }
        }
        let mut shapes = Shapes {
            all: self.all,
            by_vtable,
        };
        shapes.prune();
        shapes
    }

    fn build(&mut self, die: Die) -> Option<Shape> {
        let found = self.catalog.read_type(die)?;
        // Only these pointers give the exclusive access that polling needs.
        if found.name.starts_with("&mut ") || found.name.starts_with("alloc::boxed::Box<") {
            return self.pointer(&found);
        }
        let module = self.catalog.module_of(die);
        if found.is_coroutine() {
            return self.coroutine(&module, &found).map(Shape::Coroutine);
        }
        if let Some(reason) = reasons::of_type(&module, found.bare_name()) {
            let leaf = || Shape::Leaf {
                reason,
                pointer: self
                    .catalog
                    .find_pointer(Field::whole(die))
                    .map(|field| field.offset),
            };
            return Some(self.sleep(&found).unwrap_or_else(leaf));
        }
        if !found.variants.is_empty() {
            return Some(self.enumeration(&found));
        }
        let special = match found.bare_name() {
            // The timer of a timeout is not what the task is waiting for.
            "Timeout" if module.starts_with("tokio::time") => found
                .member("value")
                .map(|value| Shape::Struct(vec![self.part(value)])),
            "FuturesUnordered" => self.list(&found),
            name if name.starts_with("{closure_env#") => self.select(&found),
            _ => None,
        };
        special.or_else(|| self.structure(&found))
    }

    fn structure(&mut self, found: &Type) -> Option<Shape> {
        // Slices and trait objects behind other pointers are described as structs.
        if found.name.starts_with(['&', '*']) {
            return None;
        }
        let parts = self.parts(found);
        let is_joined = found
            .name
            .starts_with("(tokio::future::maybe_done::MaybeDone<");
        Some(if is_joined {
            Shape::Join(parts)
        } else {
            Shape::Struct(parts)
        })
    }

    fn parts(&mut self, found: &Type) -> Vec<Part> {
        let members = found.members.iter();
        members.map(|member| self.part(member.field)).collect()
    }

    fn pointer(&mut self, found: &Type) -> Option<Shape> {
        if let Some(pointee) = found.pointee {
            return Some(Shape::Pointer(self.shape_of(pointee)));
        }
        if let Some(vtable) = found.member("vtable") {
            let bounds = found.name.split("dyn ").nth(1)?;
            let main_trait = bounds.split(['<', ' ', ',']).next()?;
            return is_polled(main_trait).then_some(Shape::Dynamic {
                pointer: found.member("pointer")?.offset,
                vtable: vtable.offset,
            });
        }
        let elements = self.catalog.find_pointer(found.member("data_ptr")?)?;
        Some(Shape::Slice {
            pointer: elements.offset,
            length: found.member("length")?.offset,
            stride: self.catalog.read_type(elements.of_type)?.size,
            element: self.shape_of(elements.of_type),
        })
    }

    fn enumeration(&mut self, found: &Type) -> Shape {
        let mut variants = Vec::new();
        for variant in &found.variants {
            // The name of a variant's type is not unique, so its shape is not shared.
            let field = variant.member.field;
            // Only damaged DWARF has a variant's type elsewhere, where it might hold the enum itself.
            let is_nested =
                field.of_type.unit == found.die.unit && field.of_type.offset > found.die.offset;
            let shape = if is_nested {
                self.reserve(field.of_type)
            } else {
                self.shape_of(field.of_type)
            };
            variants.push(EnumVariant {
                value: variant.value,
                fields: Part {
                    offset: field.offset,
                    shape,
                },
            });
        }
        Shape::Enum {
            tag: found.tag,
            variants,
        }
    }

    fn sleep(&self, found: &Type) -> Option<Shape> {
        if found.name != "Sleep" {
            return None;
        }
        let deadline = self.catalog.find(Field::whole(found.die), &["deadline"])?;
        Some(Shape::Sleep {
            seconds: self.catalog.find(deadline, &["tv_sec"])?.offset,
            nanoseconds: self.catalog.find(deadline, &["tv_nsec"])?.offset,
        })
    }

    fn list(&mut self, found: &Type) -> Option<Shape> {
        let head = self.catalog.find_pointer(found.member("head_all")?)?;
        let node = self.catalog.read_type(head.of_type)?;
        Some(Shape::List {
            head: head.offset,
            next: node.member("next_all")?.offset,
            future: self.part(node.member("future")?),
        })
    }

    fn select(&mut self, closure: &Type) -> Option<Shape> {
        let mask = self
            .catalog
            .find_pointer(closure.member("_ref__disabled")?)?;
        let futures = closure.member("_ref__futures")?;
        // Before edition 2021, the closure borrows a reference to the tuple.
        let mut tuple_pointers = Vec::new();
        let mut offset = futures.offset;
        let mut tuple = self.catalog.read_type(futures.of_type)?;
        while let Some(pointee) = tuple.pointee
            && tuple_pointers.len() < MAX_WRAPPERS
        {
            tuple_pointers.push(offset);
            offset = 0;
            tuple = self.catalog.read_type(pointee)?;
        }
        Some(Shape::Select {
            mask_pointer: mask.offset,
            mask_size: self.catalog.read_type(mask.of_type)?.size as usize,
            tuple_pointers,
            branches: self.parts(&tuple),
        })
    }

    fn coroutine(&mut self, module: &str, found: &Type) -> Option<Coroutine> {
        let mut frames = self.frames.of(module, found)?;
        let mut states = FxHashMap::default();
        for variant in &found.variants {
            let fields = self.catalog.read_type(variant.member.field.of_type)?;
            let state = match fields.name {
                "Unresumed" => State::Unresumed,
                "Returned" | "Panicked" => State::Ended,
                _ => {
                    let awaitee = fields.member("__awaitee");
                    State::Suspended {
                        frame: Arc::new(self.frames.await_frame(&mut frames, variant, awaitee)),
                        awaitee: awaitee.map(|field| self.part(variant.member.field.inner(field))),
                    }
                }
            };
            states.insert(variant.value?, state);
        }
        let file = frames.start.file.as_ref();
        Some(Coroutine {
            tag: found.tag?,
            states,
            reason: reasons::of_module(module),
            is_third_party: file.is_none_or(|file| library::is_third_party(&file.spelling)),
            start: Arc::new(frames.start),
        })
    }
}

/// Whether objects of the trait with this path are polled. A library's own traits, such as hyper's
/// `Sleep`, are left out.
fn is_polled(trait_path: &str) -> bool {
    POLLED_TRAITS.iter().any(|name| trait_path.ends_with(name))
}

/// Reads a static, if it is called something like `<app::Job as core::future::Future>::{vtable}`.
fn vtable(catalog: &Catalog, die: Die) -> Option<Vtable> {
    let entry = catalog.entry(die)?;
    let name = catalog.string(die.unit, &entry, gimli::DW_AT_name).text();
    let implemented = name.strip_suffix(">::{vtable}")?.rsplit(" as ").next()?;
    if !is_polled(implemented.split('<').next()?) {
        return None;
    }
    let unit = catalog.unit(die.unit)?;
    let AttributeValue::Exprloc(location) = entry.attr_value(gimli::DW_AT_location)? else {
        return None;
    };
    let address = match location.operations(unit.encoding()).next().ok()?? {
        Operation::Address { address } => address,
        Operation::AddressIndex { index } => unit.address(index).ok()?,
        _ => return None,
    };
    let table = catalog.reference(die.unit, &entry, gimli::DW_AT_type)?;
    let table_entry = catalog.entry(table)?;
    let real_type = catalog.reference(table.unit, &table_entry, gimli::DW_AT_containing_type)?;
    Some(Vtable { address, real_type })
}
