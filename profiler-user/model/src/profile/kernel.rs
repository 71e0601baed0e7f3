//! Telling the kernel's cost from the cost of user code.
//!
//! A profile holds kernel cost in one of three forms, depending on what its source could see:
//!
//! - At [`Place::Kernel`], if no stack is known.
//! - In frames of a module of the kind [`ModuleKind::Kernel`]. Their cost goes to the line that entered the kernel.
//! - In frames of the module called [`Module::KERNEL`]. They keep their cost and get rows of their own, as in perf.
//!
//! Readers use the methods here, so that they need not know the forms.

use super::{Module, ModuleKind, Place, Profile, StackId};

impl Module {
    /// Whether the module's code is the kernel's.
    pub fn is_kernel(&self) -> bool {
        self.passes_cost_to_caller() || self.stands_for() == Some(Place::Kernel)
    }

    /// Whether the cost of the module's frames is attributed to the nearest caller outside the module.
    pub fn passes_cost_to_caller(&self) -> bool {
        self.kind == ModuleKind::Kernel
    }
}

impl Profile {
    /// Whether a sample at `place` was taken in the kernel.
    pub fn is_in_kernel(&self, place: Place) -> bool {
        match place {
            Place::Kernel => true,
            Place::Stack(stack) => self.innermost_module(stack).is_kernel(),
            Place::Unknown | Place::Lost => false,
        }
    }

    /// Returns the module of a stack's innermost frame.
    pub fn innermost_module(&self, stack: StackId) -> &Module {
        let location = self.stacks[stack].location;
        &self.modules[self.locations[location].module]
    }

    /// Returns the stack from the line that entered the kernel outward. A stack of only kernel frames stays whole.
    pub fn without_kernel_frames(&self, stack: StackId) -> StackId {
        let keeps_cost = |&node: &StackId| !self.innermost_module(node).passes_cost_to_caller();
        self.nodes(stack).find(keeps_cost).unwrap_or(stack)
    }
}
