"""Makes a CUDA texture object from a plan's `Texture`."""

import ctypes
from typing import Any

from kernsmith.backends.cuda.driver import check, cu
from kernsmith.backends.plan import Texture
from kernsmith.errors import LaunchError

_FORMATS = {
    "float32": "FLOAT",
    "float16": "HALF",
    **{f"int{bits}": f"SIGNED_INT{bits}" for bits in (8, 16, 32)},
    **{f"uint{bits}": f"UNSIGNED_INT{bits}" for bits in (8, 16, 32)},
}


class TextureObject:
    """A texture object on a CUDA array of its own. It lives in the current context until `destroy`."""

    def __init__(self, texture: Texture) -> None:
        doing = f"making the texture {texture.symbol}"
        if texture.dtype.name not in _FORMATS:
            raise LaunchError(f"{doing}: it holds {', '.join(_FORMATS)}, and not {texture.dtype.name}")
        self._array = check(cu.cuArray3DCreate(_array_descriptor(texture)), doing, LaunchError)
        resource = cu.CUDA_RESOURCE_DESC()
        resource.resType, resource.res.array.hArray = cu.CUresourcetype.CU_RESOURCE_TYPE_ARRAY, self._array
        try:
            check(cu.cuMemcpy3D(_copy_descriptor(texture, self._array)), doing, LaunchError)
            check(cu.cuStreamSynchronize(0), doing, LaunchError)  # the copy may return once the data is staged
            self.handle = int(check(cu.cuTexObjectCreate(resource, _sampling(texture), None), doing, LaunchError))
        except LaunchError:
            cu.cuArrayDestroy(self._array)
            raise

    def destroy(self) -> None:
        cu.cuTexObjectDestroy(cu.CUtexObject(self.handle))
        cu.cuArrayDestroy(self._array)


def _array_descriptor(texture: Texture) -> Any:
    descriptor = cu.CUDA_ARRAY3D_DESCRIPTOR()
    descriptor.Width, descriptor.Height, descriptor.Depth = (*reversed(texture.shape), 0, 0)[:3]
    descriptor.Format = getattr(cu.CUarray_format, f"CU_AD_FORMAT_{_FORMATS[texture.dtype.name]}")
    descriptor.NumChannels = 1
    return descriptor


def _copy_descriptor(texture: Texture, array: Any) -> Any:
    copy, (width, height, depth) = cu.CUDA_MEMCPY3D(), (*reversed(texture.shape), 1, 1)[:3]
    copy.srcMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_HOST
    copy.srcHost = ctypes.cast(texture.data, ctypes.c_void_p).value  # type: ignore[arg-type]
    copy.dstMemoryType, copy.dstArray = cu.CUmemorytype.CU_MEMORYTYPE_ARRAY, array
    copy.WidthInBytes = copy.srcPitch = width * texture.dtype.itemsize
    copy.Height = copy.srcHeight = height
    copy.Depth = depth
    return copy


def _sampling(texture: Texture) -> Any:
    sampling = cu.CUDA_TEXTURE_DESC()
    sampling.addressMode = [getattr(cu.CUaddress_mode, f"CU_TR_ADDRESS_MODE_{m.upper()}") for m in texture.beyond]
    sampling.filterMode = getattr(cu.CUfilter_mode, f"CU_TR_FILTER_MODE_{texture.filter.upper()}")
    sampling.flags = cu.CU_TRSF_NORMALIZED_COORDINATES * texture.has_unit_coordinates
    sampling.flags |= cu.CU_TRSF_READ_AS_INTEGER * (texture.dtype.kind in "iu" and not texture.reads_fractions)
    return sampling
