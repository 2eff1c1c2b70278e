// libjpeg reports errors by longjmp, so the functions that call setjmp hold nothing that needs destroying.
#pragma once

#include <csetjmp>
#include <cstdio>
// This needs <cstdio> first.
#include <jpeglib.h>
// And this needs the settings in jpeglib.h.
#include <jerror.h>

#include <array>
#include <string>

namespace throng::codecs {

struct ErrorTrap : jpeg_error_mgr {
  std::jmp_buf jump;

  ErrorTrap() : jpeg_error_mgr(), jump() {
    jpeg_std_error(this);
    error_exit = leave;
    emit_message = [](j_common_ptr codec, int level) {
      // After these warnings libjpeg would make up the rest of the picture. The others leave the pixels whole.
      const int code = codec->err->msg_code;
      const bool pixels_lost = code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
                               code == JWRN_MUST_RESYNC || code == JWRN_ARITH_BAD_CODE;
      if (level < 0 && pixels_lost) leave(codec);
    };
  }

  static void leave(j_common_ptr codec) { std::longjmp(static_cast<ErrorTrap*>(codec->err)->jump, 1); }

  static std::string message(j_common_ptr codec) {
    std::array<char, JMSG_LENGTH_MAX> text{};
    codec->err->format_message(codec, text.data());
    return text.data();
  }
};

}  // namespace throng::codecs
