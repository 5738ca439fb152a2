// SPDX-License-Identifier: GPL-2.0

//! The simulated devices refuse what the real ones do. The core never asks them to.

use proto::{
    wire::{Fragment, RemoteBuf},
    Errno, MrState, WcStatus,
};
use sim::{findings, verbs::*, Job, Layout, Message};

const CAPACITY: Capacity = Capacity { send_queue: 4, receive_queue: 2, completions: 6, max_sge: 1 };

/// A device with a region that is loaded with a sink.
struct Bench {
    nic: Shared<Nic>,
    queue_pair: QueuePair,
    key: u32,
    runs: Segments,
}

fn connected(nic: &Shared<Nic>, capacity: Capacity) -> QueuePair {
    let mut queue_pair = QueuePair::new(nic, capacity).unwrap();
    queue_pair.connect();
    queue_pair
}

impl Bench {
    fn new(profile: Profile) -> Self {
        let mut nic = Nic::new(profile, 0);
        let sink = Message::request(0, Job::get(8192), Layout::Pages(8));
        let (key, runs) = (nic.create_mr(), nic.map(&sink, Layout::Pages(8)));
        nic.load(key, runs[0].address, &runs);
        let nic = share(nic);
        Self { queue_pair: connected(&nic, CAPACITY), nic, key, runs }
    }

    /// Runs signalled requests, and names the first failure.
    fn run(&mut self, chain: &[Work], mut remote: impl Remote) -> &'static str {
        for work in chain {
            if self.queue_pair.post_send(work.clone(), true) == Err(Errno::EINVAL) {
                return "EINVAL";
            }
        }
        while self.queue_pair.execute(&mut remote) != Progress::Idle {}
        let failure = |completion| match completion {
            Completion::Failed(failure) => Some(failure.status.name()),
            _ => None,
        };
        std::iter::from_fn(|| self.queue_pair.poll(Queue::Send)).find_map(failure).unwrap_or("ok")
    }

    fn window(&self, skip: u64, len: u32) -> RemoteBuf {
        RemoteBuf {
            key: self.key,
            fragment: Fragment { address: self.runs[0].address + skip, len },
        }
    }
}

#[test]
fn each_provider_forgives_something_else() {
    const BIND: &str = "MW_BIND_ERR";
    for (profile, expected) in [
        (Profile::MLX5, [BIND, "ok", "ok"]),
        (Profile::HFI1, ["ok", "ok", "EINVAL"]),
        (Profile::RXE, ["LOC_QP_OP_ERR", "ok", "LOC_QP_OP_ERR"]),
        (Profile::MLX4, [BIND; 3]),
        (Profile::IRDMA, [BIND; 3]),
        (Profile::BNXT_RE, ["GENERAL_ERR"; 3]),
        (Profile::STRICT, [BIND; 3]),
    ] {
        let key = Bench::new(profile).key;
        let register = Work::Register(key + 1, true);
        let twice = [register.clone(), Work::Register(key + 2, true)];
        let chains = [&twice[..], &[Work::Invalidate(key)], &[register, Work::Invalidate(key)]];
        let answers = chains.map(|chain| Bench::new(profile).run(chain, Response::Ack));
        assert_eq!(answers, expected, "{}", profile.name);
    }
}

#[test]
fn an_invalidation_overtakes_a_write_unless_it_is_fenced() {
    for (profile, expected) in [(Profile::HFI1, "LOC_PROT_ERR"), (Profile::RXE, "ok")] {
        let mut bench = Bench::new(profile);
        let (key, window) = (bench.key, bench.window(0, 8));
        let chain =
            [Work::Register(key, false), Work::Write(vec![window], window), Work::Invalidate(key)];
        assert_eq!(bench.run(&chain, Response::Ack), expected);
        assert_eq!(bench.nic.borrow().state(key), Some(MrState::Free(key)));
    }
}

#[test]
fn a_key_works_through_any_queue_pair_for_exactly_its_bytes() {
    let refused = Response::Nak(WcStatus::REM_ACCESS_ERR);
    for (open, skip, len, expected) in
        [(true, 0, 8192, Response::Ack), (true, 1, 8192, refused), (false, 0, 1, refused)]
    {
        let mut bench = Bench::new(Profile::STRICT);
        bench.run(&[Work::Register(bench.key, open)], Response::Ack);
        bench.queue_pair.fail();
        let bytes = vec![0; len as usize];
        assert_eq!(
            connected(&bench.nic, CAPACITY).on_write(bench.window(skip, len), &bytes),
            expected
        );
    }
}

#[test]
fn only_soft_roce_frees_a_slot_that_has_not_been_polled() {
    for (profile, expected) in [(Profile::MLX5, Err(Errno::ENOMEM)), (Profile::RXE, Ok(()))] {
        let mut queue_pair = Bench::new(profile).queue_pair;
        let result = (0..5).try_for_each(|_| {
            queue_pair.execute(&mut Response::Ack);
            queue_pair.post_send(Work::Send(vec![0], None), false)
        });
        assert_eq!(result, expected);
    }
}

#[test]
fn a_send_fails_if_the_receiver_is_silent_unready_or_too_small() {
    for (profile, receives, len, expected) in [
        (Profile::MLX5, 1, 4096, "ok"),
        (Profile::MLX5, 0, 1, "RNR_RETRY_EXC_ERR"),
        (Profile::MLX5, 1, 4097, "REM_INV_REQ_ERR"),
        (Profile::RXE, 1, 4097, "REM_OP_ERR"),
    ] {
        let mut receiver = Bench::new(profile).queue_pair;
        (0..receives).for_each(|buffer| receiver.post_receive(buffer).unwrap());
        assert_eq!(Bench::new(profile).run(&[Work::Send(vec![0; len], None)], receiver), expected);
    }
    let silence = Bench::new(Profile::MLX5).run(&[Work::Send(vec![0], None)], Response::Silence);
    assert_eq!(silence, "RETRY_EXC_ERR");
}

#[test]
fn a_flush_completes_unsignalled_requests_and_can_overrun_the_completion_queue() {
    let mut queue_pair =
        connected(&Bench::new(Profile::MLX5).nic, Capacity { completions: 3, ..CAPACITY });
    (0..4).for_each(|_| queue_pair.post_send(Work::Send(vec![0], None), false).unwrap());
    assert_eq!(findings(|| queue_pair.fail()), ["the completion queue overran"]);
    assert_eq!(std::iter::from_fn(|| queue_pair.poll(Queue::Send)).count(), 4);
}
