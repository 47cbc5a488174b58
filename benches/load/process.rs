//! What Linux says about a process.

use std::{fs, time::Duration};

const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    /// User and system time, with that of its descendants, alive or reaped.
    pub fn cpu(self) -> Duration {
        let of = |process: Self| process.own_cpu() + process.reaped_cpu();
        of(self) + self.descendants().into_iter().map(of).sum::<Duration>()
    }

    /// To the nanosecond, where /proc has only ticks. Zero if it has ended.
    #[allow(unsafe_code, reason = "rustix has no clock for another process")]
    pub fn own_cpu(self) -> Duration {
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: both calls write only to the locals that they are given.
        unsafe {
            if libc::clock_getcpuclockid(self.0 as libc::pid_t, &mut clock) == 0 {
                libc::clock_gettime(clock, &mut time);
            }
        }
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    fn reaped_cpu(self) -> Duration {
        self.stat().iter().skip(13).take(2).map(|ticks| TICK * ticks.parse().unwrap()).sum()
    }

    pub fn descendants(self) -> Vec<Self> {
        let all = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let parents: Vec<(u32, u32)> = all.filter_map(|id| Some((id, Self(id).stat().get(1)?.parse().ok()?))).collect();
        let (mut family, mut next) = (vec![self], 0);
        while let Some(&Self(id)) = family.get(next) {
            family.extend(parents.iter().filter(|(_, parent)| *parent == id).map(|(child, _)| Self(*child)));
            next += 1;
        }
        family.split_off(1)
    }

    pub fn resident_mib(self) -> f64 {
        self.mib("status", "VmRSS:")
    }

    /// Without the program's own pages, which the kernel drops and reloads as it likes.
    pub fn data_mib(self) -> f64 {
        self.mib("status", "RssAnon:")
    }

    pub fn peak_mib(self) -> f64 {
        self.mib("status", "VmHWM:")
    }

    /// Resident memory, with each shared page divided among its users.
    pub fn proportional_mib(self) -> f64 {
        self.mib("smaps_rollup", "Pss:")
    }

    pub fn descriptors(self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.0)).unwrap().count()
    }

    fn mib(self, file: &str, label: &str) -> f64 {
        let text = self.read(file);
        let kib = text.lines().find_map(|line| line.strip_prefix(label)?.trim_end_matches("kB").trim().parse().ok());
        kib.unwrap_or(0.0) / 1024.0
    }

    /// The fields that follow the command's name.
    fn stat(self) -> Vec<String> {
        self.read("stat").rsplit(')').next().unwrap().split_whitespace().map(str::to_owned).collect()
    }

    fn read(self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.0)).unwrap_or_default()
    }
}

pub fn load_average() -> String {
    fs::read_to_string("/proc/loadavg").unwrap().split(' ').next().unwrap().to_owned()
}
