// SPDX-License-Identifier: GPL-2.0

//! What the connections of one address share on its RDMA device: a PD, and pools for each CPT.

use proto::{options::Opt, Role};
use sys::{log, new_mutex, prelude::*, AtomicFlag, Linked, Mutex, Scheduler};

use crate::{
    config,
    fmr::FmrPool,
    pool::{Pool, PoolKind},
    ulp::Ulp,
    verbs::{Mapping, Pd, Verbs},
};

/// A PD, and the kind of MR that is made in it.
pub(crate) struct MrSource<V: Verbs> {
    pd: V::Pd,
    gaps: bool,
    cached: bool,
}

/// The pools of one CPT.
pub(crate) struct Pools<V: Verbs> {
    pub(crate) mrs: Pool<V::Mr, Arc<MrSource<V>>>,
    pub(crate) tables: Pool<V::SgTable>,
    pub(crate) bounces: Pool<V::Bounce>,
    pub(crate) areas: Pool<V::LandingArea, Arc<MrSource<V>>>,
    pub(crate) fmr: FmrPool<V::Mr>,
}

impl<V: Verbs> Pools<V> {
    fn new(source: &Arc<MrSource<V>>, node: sys::NumaNode, scheduler: &Scheduler) -> Result<Self> {
        let mrs = PoolKind::<_, Arc<MrSource<V>>> {
            name: "memory regions",
            steps: (4, 64),
            floor: 4,
            alloc: |source, node| source.pd.alloc_mr(source.gaps, source.cached, node),
        };
        let tables = PoolKind {
            name: "scatterlists",
            steps: (4, 64),
            floor: 4,
            alloc: |(), node| V::alloc_sg_table(node),
        };
        // These are 1 MiB each.
        let bounces = PoolKind {
            name: "bounce buffers",
            steps: (1, 1),
            floor: 0,
            alloc: |(), node| V::alloc_bounce(node),
        };
        let areas = PoolKind::<_, Arc<MrSource<V>>> {
            name: "landing areas",
            steps: (1, 4),
            floor: 0,
            alloc: |source, node| source.pd.alloc_landing_area(node),
        };
        Ok(Self {
            areas: Pool::new(areas, source.clone(), node, scheduler)?,
            mrs: Pool::new(mrs, source.clone(), node, scheduler)?,
            tables: Pool::new(tables, (), node, scheduler)?,
            bounces: Pool::new(bounces, (), node, scheduler)?,
            fmr: FmrPool::new()?,
        })
    }
}

/// The device cannot be removed while one exists. Dropping it sleeps.
pub struct DevResources<V: Verbs> {
    source: Arc<MrSource<V>>,
    pub(crate) cpts: Vec<Pools<V>>,
    has_refused_a_sink: AtomicFlag,
    /// How many more landing areas its connections may take. The pools' locks are taken under this.
    areas_left: Mutex<u32>,
}

impl<V: Verbs> DevResources<V> {
    /// Empty pools in `pd`.
    pub fn new<U: Ulp<Verbs = V>>(pd: V::Pd, scheduler: &Scheduler) -> Result<Arc<Self>> {
        let wants_gaps = config::is_set::<U>(Opt::use_fastreg_gaps);
        if wants_gaps && !pd.can_register_gaps() {
            log::limited!(
                Node,
                Info,
                "use_fastreg_gaps has no effect: {} cannot register buffers with gaps",
                pd.device_name()
            );
        }
        let wants_fmr = config::is_set::<U>(Opt::use_fmr_pool);
        if wants_fmr && !pd.signals_local_requests() {
            log::limited!(
                Node,
                Info,
                "use_fmr_pool has no effect: a flush would stall the send queue of {}",
                pd.device_name()
            );
        }
        config::report_max_sge::<U>(&pd.limits());
        let gaps = wants_gaps && pd.can_register_gaps();
        let source = Arc::new(MrSource { pd, gaps, cached: wants_fmr })?;
        let mut cpts = Vec::with_capacity(U::cpts())?;
        for cpt in 0..U::cpts() {
            cpts.push(Pools::new(&source, U::node_of(cpt), scheduler)?)?;
        }
        let areas_left = new_mutex!(config::option::<U>(Opt::landing_areas) as u32)?;
        Arc::new(Self { source, cpts, has_refused_a_sink: AtomicFlag::new(false), areas_left })
    }

    pub(crate) fn pd(&self) -> &V::Pd {
        &self.source.pd
    }

    /// A sink has one key on the wire, so one with gaps that no MR covers is received elsewhere and copied.
    pub(crate) fn needs_bounce(&self, message: &impl Mapping<V>, role: Role) -> bool {
        role == Role::Sink && !self.source.gaps && message.has_gaps(self.pd())
    }

    /// A landing area from the pool of `cpt`, unless the limit is reached.
    pub(crate) fn take_area(&self, cpt: usize) -> Option<Linked<V::LandingArea>> {
        let mut left = self.areas_left.lock();
        let fewer = left.checked_sub(1)?;
        self.cpts.get(cpt)?.areas.take().inspect(|_| *left = fewer)
    }

    /// So many that were taken are back in their pool, or are to be destroyed.
    pub(crate) fn areas_ended(&self, count: u32) {
        let mut left = self.areas_left.lock();
        *left = left.saturating_add(count);
    }

    /// Says, once, that a sink without gaps did not fit an MR.
    pub(crate) fn report_refused_sink(&self) {
        if !self.has_refused_a_sink.swap(true) {
            log::limited!(
                Node,
                Info,
                "{} cannot cover some buffers with one MR, so they are copied; see the bounces counter",
                self.pd().device_name()
            );
        }
    }

    /// See [`Pool::trim`].
    pub(crate) fn trim(&self, begin: bool) -> bool {
        self.cpts.iter().fold(false, |more, pools| {
            let Pools { mrs, tables, bounces, areas, .. } = pools;
            more | mrs.trim(begin) | tables.trim(begin) | bounces.trim(begin) | areas.trim(begin)
        })
    }
}
