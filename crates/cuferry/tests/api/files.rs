//! Files as sides of copies.

use crate::rig::{MIB, fail_next, held, machine, noise, says};
use cuferry::{Device, FileAt, Result};
use std::{
    fs::{self, File},
    os::unix::fs::{FileExt, OpenOptionsExt},
};

on_each_device!(
    a_batch_writes_and_reads_pieces_of_a_file,
    direct_io_takes_any_offset_and_length,
    a_file_goes_there_and_back,
    a_long_write_extends_a_file_and_keeps_the_rest,
    a_range_goes_into_any_view,
    bad_files_write_nothing
);

fn a_file_goes_there_and_back(gpu: Device) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (from, to) = (folder.path().join("a file.bin"), folder.path().join("its twin"));
    for len in [0, 9 * MIB + 5, 3] {
        fs::write(&from, noise(1, len)).unwrap();
        gpu.upload_file::<u8>(&from)?.as_view().save(&to)?;
        assert!(fs::read(&to).unwrap() == noise(1, len));
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    Ok(())
}

fn a_long_write_extends_a_file_and_keeps_the_rest(gpu: Device) -> Result<()> {
    let (file, data, mut expected) = (tempfile::tempfile().unwrap(), noise(5, 35 * MIB + 1), noise(6, 3 * MIB + 7));
    let buffer = gpu.upload(&data)?;
    file.write_all_at(&expected, 0).unwrap();
    gpu.copy(&buffer, FileAt::new(&file, MIB as u64 + 3))?;
    expected.truncate(MIB + 3);
    expected.extend(&data);

    let mut batch = gpu.batch();
    for gap in [4097, 1] {
        expected.resize(expected.len() + gap, 0);
        batch.copy(&buffer, FileAt::new(&file, expected.len() as u64))?;
        expected.extend(&data);
    }
    batch.run()?;
    assert_eq!(file.metadata().unwrap().len(), expected.len() as u64);

    // The way back is from the disk.
    file.sync_all().unwrap();
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    let mut back = gpu.zeros::<u8>(expected.len())?;
    gpu.copy(FileAt::new(&file, 0), &mut back)?;
    assert!(back.to_vec()? == expected);
    Ok(())
}

fn a_batch_writes_and_reads_pieces_of_a_file(gpu: Device) -> Result<()> {
    let (file, data) = (tempfile::tempfile().unwrap(), [noise(3, 5 * MIB + 1), noise(4, 70)]);
    let ([long, short], mut batch) = ([gpu.upload(&data[0])?, gpu.upload(&data[1])?], gpu.batch());
    let (mut long_back, mut short_back) = (gpu.zeros::<u8>(long.len())?, gpu.zeros::<u8>(70)?);
    batch.copy(&long, FileAt::new(&file, 100))?;
    says(batch.copy(&short, FileAt::new(&file, 31)), "another copy in the batch uses some of bytes 31..101");
    batch.copy(&short, FileAt::new(&file, 30))?;
    batch.run()?;

    let mut batch = gpu.batch();
    batch.copy(FileAt::new(&file, 100), &mut long_back)?;
    batch.copy(FileAt::new(&file, 30), &mut short_back)?;
    says(batch.copy(&short, FileAt::new(&file, 0)), "bytes 0..70 of the file");
    batch.run()?;
    assert!([long_back.to_vec()?, short_back.to_vec()?] == data);
    Ok(())
}

fn direct_io_takes_any_offset_and_length(gpu: Device) -> Result<()> {
    // The system's temporary folder may be in memory, where there is no direct I/O.
    let named = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR"))
        .unwrap_or_else(|_| tempfile::NamedTempFile::new().unwrap());
    let file = File::options().read(true).write(true).custom_flags(libc::O_DIRECT).open(&named).unwrap();
    for (offset, len) in [(0, 5 * MIB + 13), (4096, MIB), (512, MIB), (7, 3), (1, 2 * MIB)] {
        let (data, mut back) = (noise(offset as u64, len), gpu.zeros::<u8>(len)?);
        let mut expected = fs::read(&named).unwrap();
        expected.splice(offset..expected.len().min(offset + len), data.iter().copied());
        gpu.upload(&data)?.copy_to(FileAt::new(&file, offset as u64))?;
        back.copy_from(FileAt::new(&file, offset as u64))?;
        assert!(back.to_vec()? == data && fs::read(&named).unwrap() == expected, "{len} bytes at {offset}");
    }
    Ok(())
}

fn a_range_goes_into_any_view(gpu: Device) -> Result<()> {
    let (file, data) = (tempfile::tempfile().unwrap(), noise(2, 600_000));
    gpu.upload(&data)?.copy_to(FileAt::new(&file, 7))?;
    let mut table = gpu.pitched::<u8, 2>([500, 1000])?;
    gpu.stream()?.scope(|scope| scope.copy(FileAt::new(&file, 107), table.as_view_mut().permute([1, 0])?))?;
    assert!(table.as_view().permute([1, 0])?.to_vec()? == data[100..500_100]);
    Ok(())
}

fn bad_files_write_nothing(gpu: Device) -> Result<()> {
    let (folder, mut buffer) = (tempfile::tempdir().unwrap(), gpu.upload(&[1_u16; 4])?);
    let path = folder.path().join("short");
    fs::write(&path, [2; 7]).unwrap();
    let (reading, appending) = (File::open(&path).unwrap(), File::options().append(true).open(&path).unwrap());
    says(buffer.copy_from(FileAt::new(&reading, 0)), "the copy ends at byte 8, and the file has 7");
    says(buffer.copy_from(FileAt::new(&reading, u64::MAX)), "and the file has 7");
    says(buffer.copy_to(FileAt::new(&appending, 0)), "the file is open for appending");
    says(buffer.copy_to(FileAt::new(&reading, 0)), "writing at byte 0 failed");
    says(gpu.copy(FileAt::new(&reading, 0), &mut [0_u8; 2]), "a file can be copied only to or from a device");
    says(gpu.batch().copy(&buffer, FileAt::new(&reading, 0)), "a file can only be the source");
    says(gpu.upload_file::<u16>(&path), "short: its 7 bytes are no whole number of u16");
    says(gpu.upload_file::<u8>(&folder), "it is not a regular file");
    says(gpu.upload_file::<u8>(folder.path().join("absent")), "absent: No such file or directory");
    says(buffer.as_view().save(&folder), "it is not a regular file");
    assert_eq!((buffer.to_vec()?, fs::read(&path).unwrap()), (vec![1; 4], vec![2; 7]));
    Ok(())
}

#[test]
fn a_file_that_shrinks_spoils_only_its_target() -> Result<()> {
    let (gpu, file) = (held(), tempfile::tempfile().unwrap());
    file.set_len(8 * MIB as u64).unwrap();
    let mut buffer = gpu.zeros::<u8>(8 * MIB)?;
    let outcome = gpu.stream()?.scope(|scope| {
        scope.copy(FileAt::new(&file, 0), &mut buffer)?;
        file.set_len(5 * MIB as u64).unwrap();
        Ok(())
    });
    says(outcome, "the file ended before byte");
    says(buffer.to_vec(), "earlier work that writes these bytes failed");
    buffer.fill(1)?;
    assert!(buffer.to_vec()? == vec![1; 8 * MIB]);
    Ok(())
}

#[test]
fn a_full_disk_is_an_error() -> Result<()> {
    let (gpu, full) = (Device::cpu()?, File::options().write(true).open("/dev/full").unwrap());
    says(gpu.zeros::<u8>(9 * MIB)?.copy_to(FileAt::new(&full, 0)), "No space left on device");
    Ok(())
}

#[test]
fn a_failed_save_leaves_the_old_file() -> Result<()> {
    let ((machine, gpu), folder) = (machine(false), tempfile::tempdir().unwrap());
    let (path, buffer) = (folder.path().join("old"), gpu.upload(&noise(3, MIB))?);
    fs::write(&path, "precious").unwrap();
    fail_next(&machine, "copy");
    says(buffer.as_view().save(&path), "cannot save");
    assert_eq!((fs::read_to_string(&path).unwrap().as_str(), fs::read_dir(&folder).unwrap().count()), ("precious", 1));
    Ok(())
}

#[test]
fn a_save_keeps_the_files_permissions_and_its_errors_name_no_other_file() -> Result<()> {
    use std::os::unix::fs::PermissionsExt;
    let (folder, buffer) = (tempfile::tempdir().unwrap(), Device::cpu()?.upload(&[1_u8])?);
    let (path, plain) = (folder.path().join("saved"), File::create(folder.path().join("plain")).unwrap());
    buffer.as_view().save(&path)?;
    assert_eq!(fs::metadata(&path).unwrap().permissions(), plain.metadata().unwrap().permissions());
    for mode in [0o600, 0o666] {
        fs::set_permissions(&path, PermissionsExt::from_mode(mode)).unwrap();
        buffer.as_view().save(&path)?;
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, mode);
    }
    let error = buffer.as_view().save("/absent/file").unwrap_err().to_string();
    assert_eq!(error, "cannot save /absent/file: No such file or directory (os error 2)");
    Ok(())
}
