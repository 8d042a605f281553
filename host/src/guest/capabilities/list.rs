//! Derives, from the list of capabilities, everything that has a part for each of them.

macro_rules! capabilities {
    ($($name:ident: $capability:ty {
        $(grant $key:ident: $entry:ty,)*
        $(backend: $backend:ty,)?
        $(state: $state:ty,)?
    })*) => {
        /// What a guest asks for, or what the operator allows it. `wit/common.wit` explains the keys.
        #[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[serde(deny_unknown_fields, default, rename_all = "camelCase")]
        pub struct Grants {
            $($(
                #[serde(skip_serializing_if = "Vec::is_empty")]
                pub $key: Vec<$entry>,
            )*)*
        }

        impl Grants {
            /// What a guest asks for in its answer to `describe`. `optional` holds the grants of
            /// the optional interfaces, for which the WIT's own record has no field.
            pub(in crate::guest) fn requested(answer: &types::Grants, optional: Self) -> Self {
                let mut asked = optional;
                $(<$capability>::read_request(answer, &mut asked);)*
                asked
            }

            /// Whether nothing at all is granted.
            pub fn is_empty(&self) -> bool {
                *self == Self::default()
            }

            /// Whether a guest with these grants needs the container runtime's NRI.
            pub fn need_nri(&self) -> bool {
                !self.cpus.is_empty() || !self.links.is_empty()
            }

            /// Whether a guest with these grants can act on the machine.
            pub fn have_effects(&self) -> bool {
                $(<$capability>::has_effects(self))||*
            }
        }

        /// The part of `asked` that `granted` does not cover.
        pub fn grants_lacking(asked: &Grants, granted: &Grants) -> Grants {
            let mut lacking = asked.clone();
            $(<$capability>::remove_granted(&mut lacking, granted);)*
            lacking
        }

        /// What both `asked` and `granted` cover: each entry of one that lies wholly within the other.
        pub fn grants_within(asked: &Grants, granted: &Grants) -> Result<Grants> {
            CompiledGrants::new(granted)?;
            let covers = |wide: &Grants, narrow: &Grants| grants_lacking(narrow, wide).is_empty();
            if covers(asked, granted) {
                return Ok(granted.clone());
            }
            let mut within = Grants::default();
            $($(for entry in &asked.$key {
                if covers(granted, &Grants { $key: vec![Clone::clone(entry)], ..Grants::default() }) {
                    within.$key.push(Clone::clone(entry));
                }
            })*)*
            $($(for entry in &granted.$key {
                let one = Grants { $key: vec![Clone::clone(entry)], ..Grants::default() };
                if covers(asked, &one) && !covers(&within, &one) {
                    within.$key.extend(one.$key);
                }
            })*)*
            $(<$capability>::add_overlaps(asked, granted, &mut within);)*
            Ok(within)
        }

        /// One driver's grants, in the form in which each capability checks them.
        pub struct CompiledGrants {
            $($name: $capability,)*
        }

        impl CompiledGrants {
            const MAX_ENTRIES: usize = 4096;

            pub fn new(grants: &Grants) -> Result<Self> {
                let entries: usize = [$($(grants.$key.len(),)*)*].iter().sum();
                anyhow::ensure!(
                    entries <= Self::MAX_ENTRIES,
                    "there are more than {} grants",
                    Self::MAX_ENTRIES
                );
                Ok(Self { $($name: <$capability>::new(grants)?,)* })
            }
        }

        impl Call {
            /// Adds to `inventory` the parts of the answer that need a grant.
            pub fn accept_inventory(
                &self,
                answer: &device_types::Inventory,
                inventory: &mut Inventory,
            ) -> Result<()> {
                $(self.grants.$name.accept_inventory(answer, inventory, self)?;)*
                Ok(())
            }

            /// The guest's edits for a device, or for the claim, if all are well-formed and granted.
            pub fn accept_edits(
                &self,
                device: Option<u32>,
                answer: &device_types::Edits,
            ) -> Result<Edits> {
                let (more, mut edits) = (self.take_additions(device), Edits::default());
                $(self.grants.$name.accept_edits(answer, &more, &mut edits, self)?;)*
                Ok(edits)
            }

            /// Adds the CPUs and links that the guest has declared, if all are granted.
            pub fn accept_runtime_edits(
                &self,
                claim: &PreparingClaim,
                prepared: &mut Prepared,
            ) -> Result<()> {
                $(self.grants.$name.accept_runtime_edits(claim, prepared, self)?;)*
                Ok(())
            }
        }

        /// Adds every import that a guest of this world may use.
        pub fn link(
            linker: &mut Linker<InstanceState>,
            world: World,
            component: &Component,
        ) -> wasmtime::Result<()> {
            $(<$capability>::link(linker, world, component)?;)*
            Ok(())
        }

        #[derive(Clone)]
        pub struct Backends {
            $($(pub $name: $backend,)?)*
        }

        impl Backend for Backends {
            fn open(options: &SandboxOptions) -> Result<Self> {
                Ok(Self { $($($name: <$backend>::open(options)?,)?)* })
            }

            fn stand_in(&self, folder: &Path) -> Result<Self> {
                Ok(Self { $($($name: <$backend>::stand_in(&self.$name, folder)?,)?)* })
            }

            fn capturing(&self, folder: &Path) -> Result<Self> {
                Ok(Self { $($($name: <$backend>::capturing(&self.$name, folder)?,)?)* })
            }

            fn finish_capture(&self) -> Result<()> {
                $($(<$backend>::finish_capture(&self.$name)?;)?)*
                Ok(())
            }
        }

        /// What the capabilities remember during one call.
        #[derive(Default)]
        struct CallState {
            $($($name: $state,)?)*
        }
    };
}

pub(super) use capabilities;
