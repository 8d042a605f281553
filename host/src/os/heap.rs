//! Keeps glibc's allocator from holding on to memory. Other allocators need none of this.

/// glibc would give each thread a heap of its own, and keep them all after a burst of calls. Call it
/// before a second thread runs.
pub fn share_one_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code, reason = "the allocator has no safe interface")]
    // SAFETY: no other thread runs yet, and the call takes two plain numbers.
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}

/// Gives free pages back to the kernel. By itself glibc does so only at the end of its heap. It blocks.
pub fn release_free_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code, reason = "the allocator has no safe interface")]
    // SAFETY: the call takes a plain number, and locks the heap itself.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
