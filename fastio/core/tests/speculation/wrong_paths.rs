// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Runs a function under the trap flag, and forks to try the other side of its branches.

use std::ops::Range;
use std::os::fd::AsRawFd;
use std::{mem, ptr};

use nix::libc::{self, REG_EFL, REG_RIP, c_int, siginfo_t, ucontext_t};

/// Instructions on one wrong path. Today's reorder buffers hold several hundred.
const WINDOW: u32 = 1024;
/// For each direction of each branch.
const TRIES: u8 = 3;
const TRAP_FLAG: i64 = 0x100;
/// The exit status of a process that has faulted in the forbidden range.
const ESCAPED: c_int = 1;

/// The state of one traced process. Its signal handler must not allocate.
struct Tracer {
    function: usize,
    forbidden: Range<usize>,
    report: c_int,
    /// The address of the branch that has just run, and its two successors.
    branch: Option<(usize, [usize; 2])>,
    tries: Vec<[u8; 2]>,
    forks: u32,
    /// On a wrong path: its branch, and how many instructions it has left if it is stepped.
    wrong: Option<(usize, u32)>,
}

static mut TRACER: *mut Tracer = ptr::null_mut();

fn exit(status: c_int) -> ! {
    // SAFETY: it ends a forked process.
    unsafe { libc::_exit(status) }
}

/// Returns `None` in the child, and in the parent the child's exit status once it has ended.
fn fork_and_wait() -> Option<c_int> {
    let mut status = -1;
    // SAFETY: no child takes a lock.
    let child = unsafe { libc::fork() };
    // SAFETY: the status is ours to write.
    (child != 0).then(|| unsafe { libc::waitpid(child, &mut status, 0) })?;
    Some(if libc::WIFEXITED(status) { libc::WEXITSTATUS(status) } else { -1 })
}

/// Where the instruction at that address may lead, if it is a conditional branch.
fn successors(at: usize) -> Option<[usize; 2]> {
    // SAFETY: the instruction is about to run, and more code follows any of the body's.
    let (len, distance) = match unsafe { *(at as *const [u8; 6]) } {
        [0x70..=0x7f, distance, ..] => (2, distance as i8 as isize),
        [0x0f, 0x80..=0x8f, distance @ ..] => (6, i32::from_le_bytes(distance) as isize),
        _ => return None,
    };
    Some([at + len, (at + len).wrapping_add_signed(distance)])
}

impl Tracer {
    fn step(&mut self, registers: &mut [i64]) {
        let at = registers[REG_RIP as usize] as usize;
        if let Some((_, left)) = &mut self.wrong {
            *left = left.checked_sub(1).unwrap_or_else(|| exit(0));
            return;
        }
        let last = mem::replace(&mut self.branch, successors(at).map(|sides| (at, sides)));
        let Some((branch, sides)) = last else { return };
        let other = usize::from(at == sides[0]);
        let index = branch % self.tries.len();
        if self.tries[index][other] == TRIES {
            return;
        }
        self.tries[index][other] += 1;
        self.forks += 1;
        // Stepping is slow, so it only measures the paths that escape when they run freely.
        for trap_flag in [0, TRAP_FLAG] {
            match fork_and_wait() {
                Some(ESCAPED) => (),
                Some(_) => return,
                None => {
                    self.wrong = Some((branch, WINDOW));
                    registers[REG_RIP as usize] = sides[other] as i64;
                    registers[REG_EFL as usize] &= !TRAP_FLAG | trap_flag;
                    return end_soon(if trap_flag == 0 { 20_000 } else { 900_000 });
                }
            }
        }
    }

    /// Ends the process after a fault. The true path must end at its `ud2`, and nowhere else.
    fn end(&self, signal: c_int, address: usize, registers: &[i64]) -> ! {
        let Some((branch, _)) = self.wrong else {
            exit(if signal == libc::SIGILL && self.forks > 20 { 0 } else { ESCAPED })
        };
        if signal != libc::SIGSEGV || !self.forbidden.contains(&address) {
            exit(0);
        }
        if registers[REG_EFL as usize] & TRAP_FLAG != 0 {
            let access = registers[REG_RIP as usize] as usize;
            let places = [branch, access].map(|at| at.wrapping_sub(self.function));
            // SAFETY: it writes those two words.
            unsafe { libc::write(self.report, places.as_ptr().cast(), size_of_val(&places)) };
        }
        exit(ESCAPED)
    }
}

/// A wrong path may loop for ever. This kills it after that many microseconds of its own time.
fn end_soon(tv_usec: i64) {
    let [it_interval, it_value] = [0, tv_usec].map(|tv_usec| libc::timeval { tv_sec: 0, tv_usec });
    let timer = libc::itimerval { it_interval, it_value };
    // SAFETY: it only reads the timer.
    unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_VIRTUAL, &timer, 0usize) };
}

extern "C" fn on_signal(signal: c_int, info: &siginfo_t, context: &mut ucontext_t) {
    // SAFETY: trace() has set it, and the process has one thread.
    let (tracer, address) = unsafe { (&mut *TRACER, info.si_addr() as usize) };
    match signal {
        libc::SIGTRAP => tracer.step(&mut context.uc_mcontext.gregs),
        _ => tracer.end(signal, address, &context.uc_mcontext.gregs),
    }
}

/// Runs in a forked process.
fn trace(
    tracer: &mut Tracer,
    arguments: [usize; 4],
    stack_top: usize,
    signal_stack: &mut [u8],
) -> ! {
    let function = tracer.function;
    let (ss_sp, ss_size) = (signal_stack.as_mut_ptr().cast(), signal_stack.len());
    // SAFETY: this never returns, so both stacks and the tracer outlive their use.
    unsafe {
        TRACER = tracer;
        libc::sigaltstack(&libc::stack_t { ss_sp, ss_size, ss_flags: 0 }, ptr::null_mut());
        let action = libc::sigaction {
            sa_sigaction: on_signal as *const () as usize,
            sa_flags: libc::SA_SIGINFO | libc::SA_ONSTACK,
            ..mem::zeroed()
        };
        for signal in [libc::SIGTRAP, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE] {
            libc::sigaction(signal, &action, ptr::null_mut());
        }
        std::arch::asm!(
            "mov rsp, {stack_top}", "pushfq", "or qword ptr [rsp], {flag}", "popfq", "call rax", "ud2",
            stack_top = in(reg) stack_top, flag = const TRAP_FLAG, in("rax") function,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2], in("rcx") arguments[3],
            options(noreturn),
        )
    }
}

/// Calls the function in a child process, on that stack.
/// Describes each wrong path that touches an unmapped address in `forbidden`.
pub fn explore(
    function: usize,
    arguments: [usize; 4],
    stack: &mut [usize],
    forbidden: Range<usize>,
) -> Vec<String> {
    let report =
        nix::sys::memfd::memfd_create("escapes", nix::sys::memfd::MFdFlags::empty()).unwrap();
    let mut signal_stack = vec![0; 1 << 17];
    let mut tracer = Tracer {
        function,
        forbidden,
        report: report.as_raw_fd(),
        branch: None,
        tries: vec![[0; 2]; 1 << 18],
        forks: 0,
        wrong: None,
    };
    let status = fork_and_wait().unwrap_or_else(|| {
        trace(&mut tracer, arguments, stack.as_ptr_range().end as usize, &mut signal_stack)
    });
    assert_eq!(status, 0, "with no misprediction, the call must do some work and return");
    let bytes = std::fs::read(format!("/proc/self/fd/{}", tracer.report)).unwrap();
    let places = bytes.chunks(8).map(|word| isize::from_le_bytes(word.try_into().unwrap()));
    let escapes = Vec::from_iter(places);
    let describe = |it: &[isize]| {
        format!("the branch at entry{:+} leads to an access at entry{:+}", it[0], it[1])
    };
    escapes.chunks(2).map(describe).collect()
}
