//! MIT Kerberos: the principals of a keytab, and a ticket cache that only this process has.

use std::ffi::{CStr, CString, OsString, c_char, c_uint, c_void};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::ptr::null_mut;

const CACHE: &CStr = c"MEMORY:duraton-kafka";

/// `KRB5_KT_END`
const NO_MORE_ENTRIES: Code = -1_765_328_202;

type Code = i32;
type Handle = *mut c_void;

/// `krb5_keytab_entry`, with its `krb5_keyblock` spelt out.
#[repr(C)]
struct Entry {
    magic: i32,
    principal: Handle,
    timestamp: i32,
    version: c_uint,
    key_magic: i32,
    key_type: i32,
    key_length: c_uint,
    key: *mut u8,
}

// In a vendored build the library comes with Cyrus SASL.
#[cfg_attr(not(feature = "vendored"), link(name = "krb5"))]
unsafe extern "C" {
    fn krb5_init_context(context: *mut Handle) -> Code;
    fn krb5_free_context(context: Handle);
    fn krb5_get_error_message(context: Handle, code: Code) -> *const c_char;
    fn krb5_free_error_message(context: Handle, message: *const c_char);
    fn krb5_kt_resolve(context: Handle, name: *const c_char, keytab: *mut Handle) -> Code;
    fn krb5_kt_close(context: Handle, keytab: Handle) -> Code;
    fn krb5_kt_start_seq_get(context: Handle, keytab: Handle, cursor: *mut Handle) -> Code;
    fn krb5_kt_next_entry(
        context: Handle,
        keytab: Handle,
        entry: *mut Entry,
        cursor: *mut Handle,
    ) -> Code;
    fn krb5_kt_end_seq_get(context: Handle, keytab: Handle, cursor: *mut Handle) -> Code;
    fn krb5_free_keytab_entry_contents(context: Handle, entry: *mut Entry) -> Code;
    fn krb5_parse_name(context: Handle, name: *const c_char, principal: *mut Handle) -> Code;
    fn krb5_free_principal(context: Handle, principal: Handle);
    fn krb5_unparse_name(context: Handle, principal: Handle, name: *mut *mut c_char) -> Code;
    fn krb5_free_unparsed_name(context: Handle, name: *mut c_char);
    fn krb5_cc_resolve(context: Handle, name: *const c_char, cache: *mut Handle) -> Code;
    fn krb5_cc_initialize(context: Handle, cache: Handle, principal: Handle) -> Code;
    fn krb5_cc_close(context: Handle, cache: Handle) -> Code;
}

/// Has GSSAPI get its tickets with this keytab, and keep them in memory. Variables are the only way to
/// tell it so for librdkafka's threads, so no C library may be at work on another thread yet.
pub fn use_keytab(path: &Path) {
    // SAFETY: Rust's own readers of the environment take a lock, and there are no others so far.
    unsafe {
        std::env::set_var("KRB5_CLIENT_KTNAME", keytab_name(path));
        std::env::set_var("KRB5CCNAME", &*CACHE.to_string_lossy());
    }
}

fn keytab_name(path: &Path) -> OsString {
    OsString::from_iter(["FILE:".as_ref(), path.as_os_str()])
}

/// The library, with `krb5.conf` read. Errors are in its own words.
pub struct Library(Handle);

impl Library {
    pub fn open() -> Result<Self, String> {
        let mut library = Self(null_mut());
        // SAFETY: it only writes the handle, and leaves it null if it fails.
        let code = unsafe { krb5_init_context(&raw mut library.0) };
        library.check(code).map(|()| library)
    }

    /// With their realms, once for each key.
    pub fn principals(&self, keytab: &Path) -> Result<Vec<String>, String> {
        let name = CString::new(keytab_name(keytab).into_vec()).map_err(|it| it.to_string())?;
        let (mut keytab, mut cursor, mut names) = (null_mut(), null_mut(), Vec::new());
        // SAFETY: each handle is used only after the call that made it has succeeded, and freed once.
        unsafe {
            self.check(krb5_kt_resolve(self.0, name.as_ptr(), &raw mut keytab))?;
            let mut code = krb5_kt_start_seq_get(self.0, keytab, &raw mut cursor);
            let has_begun = code == 0;
            while code == 0 {
                let (mut entry, mut name) = (std::mem::zeroed::<Entry>(), null_mut());
                code = krb5_kt_next_entry(self.0, keytab, &raw mut entry, &raw mut cursor);
                if code != 0 {
                    break;
                }
                code = krb5_unparse_name(self.0, entry.principal, &raw mut name);
                if code == 0 {
                    names.push(CStr::from_ptr(name).to_string_lossy().into_owned());
                    krb5_free_unparsed_name(self.0, name);
                }
                krb5_free_keytab_entry_contents(self.0, &raw mut entry);
            }
            let result = if code == NO_MORE_ENTRIES { Ok(()) } else { self.check(code) };
            if has_begun {
                krb5_kt_end_seq_get(self.0, keytab, &raw mut cursor);
            }
            krb5_kt_close(self.0, keytab);
            result.map(|()| names)
        }
    }

    /// Drops the process's tickets, and makes the next ones this principal's.
    pub fn reset_cache(&self, principal: &str) -> Result<(), String> {
        let name = CString::new(principal).map_err(|it| it.to_string())?;
        let (mut principal, mut cache) = (null_mut(), null_mut());
        // SAFETY: as above. A cache in memory has its own lock, and outlives its handles.
        unsafe {
            self.check(krb5_parse_name(self.0, name.as_ptr(), &raw mut principal))?;
            let mut code = krb5_cc_resolve(self.0, CACHE.as_ptr(), &raw mut cache);
            if code == 0 {
                code = krb5_cc_initialize(self.0, cache, principal);
                krb5_cc_close(self.0, cache);
            }
            krb5_free_principal(self.0, principal);
            self.check(code)
        }
    }

    fn check(&self, code: Code) -> Result<(), String> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: it takes a null context too, and always gives a string, which is freed once.
        unsafe {
            let message = krb5_get_error_message(self.0, code);
            let text = CStr::from_ptr(message).to_string_lossy().into_owned();
            krb5_free_error_message(self.0, message);
            Err(text)
        }
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: nothing that was made with it is left.
            unsafe { krb5_free_context(self.0) };
        }
    }
}
